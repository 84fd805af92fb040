"""The entry points of SGLang's JIT kernels and of its DeepGEMM, taken from their wheels."""

import ast
import re
import subprocess
from functools import cache
from itertools import product

from ffi_rules.entry_point import EntryPoint
from harness import upstream

VERSIONS = upstream.versions("sglang")
DEEP_GEMM = "sgl-deep-gemm"
# What a kernel does in the releases where it has no such argument.
IMPLIED = {"page_size": 1, "dcp_world_size": 1}


def source(version, path):
    return upstream.source("sglang", version, f"sglang/kernels/{path}")


def strings(node):
    constants = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
    return [value for value in constants if isinstance(value, str)]


@cache
def jit_functions(version, path):
    """By (start of the module's marker, export): its C++ name."""
    found = {}
    for call in ast.walk(ast.parse(source(version, path))):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "load_jit":
            given = {keyword.arg: keyword.value for keyword in call.keywords}
            marker = [*strings(call.args[0]), ""][0]
            for pair in ast.walk(given.get("cuda_wrappers", call.func)):
                if isinstance(pair, ast.Tuple) and len(pair.elts) == 2:
                    export, kernel = ([*strings(x), ""][0] for x in pair.elts)
                    found[marker, export] = kernel
    return found


def module_name(version, path, marker, arguments):
    """Some files put a model's name in front of their markers, and 0.5.17 a hash behind."""
    builder = source(version, "jit/utils/compile.py") + source(version, "jit/utils/compile/spec.py")
    prefix = re.search(r'(?:_MODULE_NAME_PREFIX|module_name) = "(\w+)"', builder)[1]
    ending = "_0123abcd" * ('module_name += "_" + _local_jit_source_hash' in builder)
    text = source(version, path)
    if "from .utils import make_name" in text:
        text = source(version, f"{path.rpartition('/')[0]}/utils.py")
    model = re.search(r'def make_name.*\n *return f"(\w+){name}"', text)
    return prefix + (model[1] if model else "") + marker + arguments + ending


def offered(modes, parameters):
    lacking = IMPLIED.keys() - dict(parameters).keys()
    return {
        title: mode
        for title, mode in modes.items()
        if all(mode.get(name, IMPLIED[name]) == IMPLIED[name] for name in lacking)
    }


def jit_entry_points(rule, paths, marker, arguments, function, header, modes, kernel=None):
    """A release takes part where one of `paths` has the marker and the function.

    `arguments` is the rest of the module's name. `kernel` is for one that the code picks.
    """
    found = []
    for version, path in product(VERSIONS, paths.split()):
        named = jit_functions(version, f"ops/{path}").get((marker, function))
        if named is None:
            continue
        owner, _, method = (kernel or named.split("<")[0]).partition("::")
        text = upstream.code("sglang", version, f"sglang/kernels/jit/csrc/{header}")
        start = rf"(?:void {owner}|struct {owner} {{.*?\b{method or 'run'})"
        parameters = upstream.parameters(re.search(rf"{start}\(([^()]*)\)", text, re.S)[1])
        module = module_name(version, f"ops/{path}", marker, arguments)
        entry = rule, module, function, version, parameters, offered(modes, parameters)
        found.append(EntryPoint(*entry, f"{path}::{marker}::{function}"))
    assert found, rule
    return found


@cache
def deep_gemm_library(version):
    return upstream.wheel(DEEP_GEMM, version).read("deep_gemm/_C.so")


def deep_gemm_versions():
    """Later ones register PyTorch ops."""
    return [x for x in upstream.versions(DEEP_GEMM) if b"__tvm_ffi_" in deep_gemm_library(x)]


def deep_gemm_entry_points(rule, function, modes):
    """The wheel has no C++ source: names come from the Python caller, and types from the symbol."""
    found = []
    for version in deep_gemm_versions():
        paths = "deep_gemm/__init__.py", "deep_gemm/utils/layout.py"
        caller = "".join(upstream.source(DEEP_GEMM, version, path) for path in paths)
        passed = re.search(rf"_C(?:\(\))?\.{function}\(([^()]*)\)", caller)[1]
        names = passed.replace("_data", "").split(", ")
        symbol = re.search(rf"_Z\d+dg_{function}N\w+".encode(), deep_gemm_library(version))[0]
        declared = subprocess.check_output(["c++filt", symbol], text=True)
        types = map(upstream.type_word, upstream.split(re.search(r"\((.*)\)", declared)[1]))
        parameters = list(zip(names, types, strict=True))
        entry = rule, "_C", function, version, parameters, modes, f"deep_gemm::{function}"
        found.append(EntryPoint(*entry))
    return found


def exports():
    """Every `FILE::MARKER::FUNCTION` of the newest JIT, and every `deep_gemm::FUNCTION`."""
    found, newest = set(), VERSIONS[-1]
    for path in upstream.wheel("sglang", newest).namelist():
        path = path.removeprefix("sglang/kernels/")
        if path.endswith(".py") and "load_jit(" in source(newest, path):
            functions = jit_functions(newest, path)
            found |= {"::".join((path.removeprefix("ops/"), *key)) for key in functions}
    for version in deep_gemm_versions():
        names = re.findall(rb"\0__tvm_ffi_([a-z]\w+)\0", deep_gemm_library(version))
        found |= {f"deep_gemm::{name.decode()}" for name in names}
    return found
