"""The entry points of SGLang's JIT kernels and of its DeepGEMM, taken from their wheels."""

import ast
import re
import subprocess
from functools import cache

from ffi_rules.entry_point import EntryPoint
from harness import upstream

(VERSION,) = upstream.versions("sglang")
DEEP_GEMM = "sgl-deep-gemm"


def source(path):
    return upstream.source("sglang", VERSION, f"sglang/kernels/{path}")


def strings(node):
    constants = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
    return [value for value in constants if isinstance(value, str)]


@cache
def jit_functions(path):
    """By (start of the module's marker, export): its C++ name."""
    found = {}
    for call in ast.walk(ast.parse(source(path))):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "load_jit":
            given = {keyword.arg: keyword.value for keyword in call.keywords}
            marker = [*strings(call.args[0]), ""][0]
            for pair in ast.walk(given.get("cuda_wrappers", call.func)):
                if isinstance(pair, ast.Tuple) and len(pair.elts) == 2:
                    export, kernel = ([*strings(x), ""][0] for x in pair.elts)
                    found[marker, export] = kernel
    return found


def module_name(path, marker, arguments):
    """As BuildSpec spells it. Some files put a model's name in front of their markers."""
    prefix = re.search(r'_MODULE_NAME_PREFIX = "(\w+)"', source("jit/utils/compile/spec.py"))[1]
    model = re.search(r'def make_name.*\n *return f"(\w+){name}"', source(path))
    return prefix + (model[1] if model else "") + marker + arguments


def jit_entry_point(rule, path, marker, arguments, function, header, modes, kernel=None):
    """`arguments` is the rest of the module's name. `kernel` is for one that the code picks."""
    path = f"ops/{path}"
    named = jit_functions(path)[marker, function].split("<")[0]
    text = upstream.code("sglang", VERSION, f"sglang/kernels/jit/csrc/{header}")
    start = rf"(?:void {kernel or named}|struct {kernel or named} {{.*?\brun)"
    parameters = upstream.parameters(re.search(rf"{start}\(([^()]*)\)", text, re.S)[1])
    module, export = module_name(path, marker, arguments), f"{path}::{marker}::{function}"
    return EntryPoint(
        rule, module, function, VERSION, parameters, modes, export.removeprefix("ops/")
    )


@cache
def deep_gemm_library(version):
    return upstream.wheel(DEEP_GEMM, version).read("deep_gemm/_C.so")


def deep_gemm_entry_points(rule, function, modes):
    """The wheel has no C++ source: names come from the Python caller, and types from the symbol."""
    found = []
    for version in upstream.versions(DEEP_GEMM):
        caller = upstream.source(DEEP_GEMM, version, "deep_gemm/__init__.py")
        names = re.search(rf"\b_C\.{function}\((.*)\)", caller)[1].replace("_data", "").split(", ")
        symbol = re.search(rf"_Z\d+dg_{function}N\w+".encode(), deep_gemm_library(version))[0]
        declared = subprocess.check_output(["c++filt", symbol], text=True)
        types = map(upstream.type_word, upstream.split(re.search(r"\((.*)\)", declared)[1]))
        parameters = list(zip(names, types, strict=True))
        entry = rule, "_C", function, version, parameters, modes, f"deep_gemm::{function}"
        found.append(EntryPoint(*entry))
    return found


def exports():
    """Every `FILE::MARKER::FUNCTION` of the JIT, and every `deep_gemm::FUNCTION`."""
    found = set()
    for path in upstream.wheel("sglang", VERSION).namelist():
        path = path.removeprefix("sglang/kernels/")
        if path.endswith(".py") and "load_jit(" in source(path):
            found |= {"::".join((path.removeprefix("ops/"), *key)) for key in jit_functions(path)}
    for version in upstream.versions(DEEP_GEMM):
        names = re.findall(rb"\0__tvm_ffi_([a-z]\w+)\0", deep_gemm_library(version))
        found |= {f"deep_gemm::{name.decode()}" for name in names}
    return found
