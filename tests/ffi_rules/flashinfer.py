"""FlashInfer's entry points, with module names and signatures taken from its wheels."""

import ast
import re
from functools import cache

from ffi_rules.entry_point import EntryPoint
from harness import upstream

PACKAGE = "flashinfer-python"
VERSIONS = upstream.versions(PACKAGE)


def code(version, file):
    return upstream.code(PACKAGE, version, f"flashinfer/data/csrc/{file}")


def syntax(version, file):
    return upstream.syntax(PACKAGE, version, f"flashinfer/{file}")


@cache
def module_names(version, generator):
    """A pattern for the strings that a file of the JIT can build, one suffix included."""
    names = []
    for node in ast.walk(syntax(version, generator)):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        words = [part.value if isinstance(part, ast.Constant) else None for part in parts]
        if words and isinstance(words[0], str) and re.fullmatch(r"\w+", words[0]):
            names.append("".join(r"\w*" if word is None else re.escape(word) for word in words))
    suffixes = [name for name in names if name.startswith("_")]
    return re.compile(f"({'|'.join(names)})({'|'.join(suffixes)})?")


def variant_parameters(version, generator, index):
    """What an attention module's generator appends: each variant has four lists of strings."""
    tree = syntax(version, "jit/attention/modules.py")
    bodies = [f for f in tree.body if getattr(f, "name", "").lstrip("_") == generator]
    lists = [n for f in bodies for n in ast.walk(f) if isinstance(n, ast.List)]
    tests = [n.comparators[0] for f in bodies for n in ast.walk(f) if isinstance(n, ast.Compare)]
    lists = [n for n in lists if n not in tests]
    lists.sort(key=lambda node: (node.lineno, node.col_offset))
    tensors, _, scalars, types = lists[4 * index : 4 * index + 4]
    tensors, scalars, types = map(ast.literal_eval, (tensors, scalars, types))
    added = [f"{'Optional<Tensor>' if 'maybe' in name else 'Tensor'} {name}" for name in tensors]
    return "".join(f", {x}" for x in added + list(map("{} {}".format, types, scalars)))


def exports():
    """Every `FILE::FUNCTION` of any release."""
    found, folder = set(), "flashinfer/data/csrc/"
    for version in VERSIONS:
        archive = upstream.wheel(PACKAGE, version)
        for path in archive.namelist():
            if path.startswith(folder):
                names = re.findall(rb"EXPORT_TYPED_FUNC\(\s*(\w+)", archive.read(path))
                found |= {f"{path.removeprefix(folder)}::{name.decode()}" for name in names}
    return found


def offered(modes, parameters):
    """XQA has taken ragged drafts only since it has had their offsets."""
    has_offsets = "qCuSeqLens" in dict(parameters)
    return {name: x for name, x in modes.items() if has_offsets or "qCuSeqLens" not in x}


def entry_points(rule, generator, files, functions, modes, variant=None):
    """`files` gives each module's binding. A release takes part where it has module and function.

    A runner object has no generator: its kind is in its binding.
    """
    found = []
    for version in VERSIONS:
        for module, file in files.items():
            text = code(version, file)
            if generator and not module_names(version, generator).fullmatch(module):
                continue
            assert generator or f'kind() const final {{ return "{module}"; }}' in text
            for function in functions.split():
                if declared := upstream.declarations(text, function):
                    added = variant_parameters(version, *variant) if variant else ""
                    declared = declared.replace(" ADDITIONAL_FUNC_PARAMS", added)
                    declared = declared.replace(" PROFILER_FUNC_PARAMS", "")
                    parameters = upstream.parameters(declared)
                    entry = rule, module, function, version, parameters, offered(modes, parameters)
                    found.append(EntryPoint(*entry, f"{file}::{function}", not generator))
    assert {entry.module for entry in found} == set(files), rule
    assert {entry.function for entry in found} == set(functions.split()), rule
    return found
