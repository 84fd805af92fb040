"""The schemas that the pinned wheels register with PyTorch."""

import re
from functools import cache

from harness import upstream

# Each of vLLM's extensions and its namespace. The first also holds _C_cache_ops, and others that
# take no quantized operand.
EXTENSIONS = {
    "_C_stable_libtorch": "_C",
    "_moe_C_stable_libtorch": "_moe_C",
    "_flashmla_C": "_flashmla_C",
    "_flashmla_extension_C": "_flashmla_extension_C",
    "_flashkda_C": "_flashkda_C",
    "_deepselect_C": "_deepselect_C",
    "_vllm_fa2_C": "_vllm_fa2_C",
    "_vllm_fa3_C": "_vllm_fa3_C",
    "_C_extension": "deep_gemm",
}
ARROW = re.compile(rb"\) ?-> ?[(TSbfis]")
SCHEMA = re.compile(r"[\w.]+\([^{}]*\) ?-> ?[^{}]*")


def name_of(schema):
    return schema.partition("(")[0]


def strings_around(pattern, binary):
    for match in pattern.finditer(binary):
        text = binary[binary.rfind(b"\0", 0, match.start()) + 1 : binary.find(b"\0", match.end())]
        yield " ".join(text.decode("latin1").split())


def of_vllm(version):
    """Read from the binaries: the source of most of them is not on PyPI."""
    wheel = upstream.wheel("vllm", version)
    callers = upstream.source("vllm", version, "vllm/_custom_ops.py")
    cache_ops = set(re.findall(r"torch\.ops\._C_cache_ops\.(\w+)", callers))
    for path in wheel.namelist():
        binary = wheel.read(path) if path.endswith(".so") else b""
        # 0.26.0 registers FlashAttention through the classic dispatcher.
        if b"torch_library_impl\0" not in binary and not (binary and "_vllm_fa" in path):
            continue
        space = EXTENSIONS[path.rpartition("/")[2].partition(".")[0]]
        assert f"{space}\0".encode() in binary
        for schema in filter(SCHEMA.fullmatch, strings_around(ARROW, binary)):
            is_cache_op = space == "_C" and name_of(schema) in cache_ops
            yield "_C_cache_ops" if is_cache_op else space, schema


def of_humming(version):
    text = upstream.code("humming-kernels", version, "humming/csrc/launcher/launcher.cpp")
    (space,) = re.findall(r"TORCH_LIBRARY\((\w+),", text)
    for literals in re.findall(r'\.def\(((?:\s*"[^"]*")+)\)', text):
        yield space, "".join(re.findall(r'"([^"]*)"', literals))


@cache
def registered():
    """For each (namespace, name): its schema in each release that has it."""
    found = {}
    for package, read in {"vllm": of_vllm, "humming-kernels": of_humming}.items():
        for version in upstream.versions(package):
            for space, schema in read(version):
                found.setdefault((space, name_of(schema)), {})[version] = schema
    return found
