"""The schemas of sglang-kernel and of SGLang's DeepGEMM, read from the pinned wheels' binaries."""

import re
from functools import cache

from harness import upstream
from torch_rules.schemas import ARROW, SCHEMA, name_of, strings_around


def schemas_in(binary):
    return list(filter(SCHEMA.fullmatch, strings_around(ARROW, binary)))


def flash_attention(archive):
    """The library is a gigabyte of kernels, and its strings come before them."""
    with archive.open("sgl_kernel/flash_ops.abi3.so") as library:
        recent = b""
        while part := library.read(1 << 22):
            recent = recent[-(1 << 13) :] + part
            if b"fwd(Tensor" in recent and (found := re.search(rb"\0 *fwd\(.*?\0", recent, re.S)):
                return schemas_in(found[0])
    raise LookupError("fwd")


def of_sglang_kernel(version):
    archive = upstream.wheel("sglang-kernel", version)
    return schemas_in(archive.read(upstream.SGL_KERNELS)) + flash_attention(archive)


def of_deep_gemm(version):
    return schemas_in(upstream.wheel("sgl-deep-gemm", version).read("deep_gemm/_C.so"))


@cache
def registered():
    """For each (namespace, name): its schema in each release that has it."""
    found = {}
    for package, space, read in [
        ("sglang-kernel", "sgl_kernel", of_sglang_kernel),
        ("sgl-deep-gemm", "deep_gemm", of_deep_gemm),
    ]:
        for version in upstream.versions(package):
            for schema in read(version):
                found.setdefault((space, name_of(schema)), {})[version] = schema
    return found
