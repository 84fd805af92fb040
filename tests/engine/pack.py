"""Packs the pinned vLLM for a Hopper machine that has PyTorch but no package index.

    python -m engine.pack vllm.tar.xz

It needs that machine's Python version, nvcc and the packages in docs/contributing.md, but no GPU.
There, unpack the archive and put its folder on PYTHONPATH. No Python is changed. What is left
out is machine code for other GPUs, and kernels and data that the tests' models do not use.
"""

import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import zstandard

from harness import ROOT

UNUSED = [
    "bin",
    "vllm/vllm-rs",
    "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so",
    "vllm/third_party/fmha_sm100",
    "vllm/third_party/deep_gemm/_C.cpython-31[0134]*",
    "flashinfer/data/cccl",
    "flashinfer/data/spdlog",
    "flashinfer/data/cutlass/tools",
    "mistral_common/data/*",
    "pycountry/locales",
]
FATBIN, FATBIN_HEAD, IMAGE_HEAD = b"\x50\xed\x55\xba\x01\x00", "<6xHQ", "<H2xIQI8xI"
MACHINE_CODE, HOPPER, ZSTD = 2, 90, b"\x28\xb5\x2f\xfd"
# For each library, a pattern for the images to keep.
KEPT = {
    "vllm/_C_stable_libtorch.abi3.so": rb"\.text\.(?!\w*(marlin|machete|selective_scan|router))",
    "vllm/_moe_C_stable_libtorch.abi3.so": rb"\.text\.",
    "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so": rb"\.text\.\w*(prepare|Combine|128ENS_12float_e4)",
}


def images(library):
    """The place of each GPU image in the library's fatbins, and its code if it is for Hopper."""
    for fatbin in re.finditer(re.escape(FATBIN + b"\x10\x00"), library):
        head, size = struct.unpack_from(FATBIN_HEAD, library, fatbin.start())
        at = fatbin.start() + head
        while at < fatbin.start() + head + size:
            kind, skip, length, packed, generation = struct.unpack_from(IMAGE_HEAD, library, at)
            at += skip + length
            start = at - length
            code = library[start : start + (packed or length)] if generation == HOPPER else b""
            if code.startswith(ZSTD):
                code = zstandard.decompress(code, max_output_size=1 << 30)
            yield start, length, code if kind == MACHINE_CODE else b""


def blank_unused_images(path, kept):
    """The driver reads an image only when one of its kernels is launched."""
    with path.open("r+b") as file:
        for at, length, code in images(file.read()):
            if not re.search(kept, code):
                file.seek(at)
                file.write(bytes(length))


def compile_flashinfer(site):
    """What its JIT compiler would take minutes over at the server's start."""
    sys.path.insert(0, str(site))
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"
    from flashinfer.jit.attention.modules import gen_batch_prefill_module
    from flashinfer.jit.gemm.fp8_blockscale import gen_fp8_blockscale_gemm_sm90_module
    from flashinfer.jit.xqa import gen_xqa_module
    from torch import bfloat16, int32
    from torch import float8_e4m3fn as fp8

    for module in (
        gen_xqa_module(bfloat16, fp8, 16, 128, 4, False, bfloat16),
        gen_batch_prefill_module("fa3", fp8, fp8, bfloat16, int32, 128, 128, 0, *[False] * 3),
        gen_fp8_blockscale_gemm_sm90_module(),
    ):
        module.build(verbose=False)
        module.aot_path.parent.mkdir(parents=True)
        shutil.copy(module.jit_library_path, module.aot_path)


def main(archive):
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "vllm-site")
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
        subprocess.run([*install, "-t", site, "-r", ROOT / "requirements/engine.txt"], check=True)
        compile_flashinfer(site)
        for library, kept in KEPT.items():
            blank_unused_images(site / library, kept)
        left_out = [f"--exclude={site.name}/{pattern}" for pattern in UNUSED]
        tar = ["tar", "-I", "xz -T0", *left_out, "-cf", archive, "-C", folder, site.name]
        subprocess.run(tar, check=True)


if __name__ == "__main__":
    main(sys.argv[1])
