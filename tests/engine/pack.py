"""Packs a pinned engine for a Hopper machine that has PyTorch but no package index.

    python -m engine.pack vllm|sglang ARCHIVE

It needs that machine's Python version, nvcc and the packages in docs/contributing.md, but no GPU.
There, unpack the archive and put its folder on PYTHONPATH. No Python is changed. What is left
out is machine code for other GPUs, and kernels and data that the tests' models do not use.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from engine.fatbins import blank_unused_images
from harness import ROOT

# Each block is unpacked by a thread of its own.
XZ = "xz -T0 --block-size=48MiB --lzma2=preset=3,dict=16MiB,nice=64"
UNUSED = [
    "bin",
    "mistral_common/data/*",
    "pycountry/locales",
    "vllm/vllm-rs",
    "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so",
    "vllm/third_party/fmha_sm100",
    "vllm/third_party/deep_gemm/_C.cpython-31[0134]*",
    "sglang/srt/*/_core.cpython-*.so",
    "sgl_kernel/infllm_ops.*",
    "sgl_kernel/sm100",
    "torchao/*.so",
    "zstandard/_cffi.*",
]
ALL = [b""]
# FlashAttention 3's names hold the size of a value head, the type, and then whether the kernel is
# causal, is local and caps its scores. MLA's value heads are 128 in prefill and 512 in decoding.
FLASH_ATTENTION_3 = [
    b"prepare_varlen",
    b"FwdCombine",
    rb"Li(64|128|512)ENS_(10bfloat16|12float_e4m3)_tEfNS_4arch4Sm90ELb.ELb.ELb0",
]
# For each library, patterns for the kernels to keep.
KEPT = {
    "vllm": {
        "vllm/_C_stable_libtorch.abi3.so": ALL,
        "vllm/_moe_C_stable_libtorch.abi3.so": ALL,
        "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so": FLASH_ATTENTION_3,
    },
    "sglang": {
        "sgl_kernel/sm90/common_ops.abi3.so": ALL,
        "sgl_kernel/flashmla_ops.abi3.so": ALL,
        "sgl_kernel/flash_ops.abi3.so": FLASH_ATTENTION_3,
    },
}


def vllm_modules():
    from flashinfer.jit.attention.modules import gen_batch_prefill_module
    from flashinfer.jit.gemm.fp8_blockscale import gen_fp8_blockscale_gemm_sm90_module
    from flashinfer.jit.xqa import gen_xqa_module
    from torch import bfloat16, int32
    from torch import float8_e4m3fn as fp8

    return [
        gen_xqa_module(bfloat16, fp8, 16, 128, 4, False, bfloat16),
        gen_batch_prefill_module("fa3", fp8, fp8, bfloat16, int32, 128, 128, 0, *[False] * 3),
        gen_fp8_blockscale_gemm_sm90_module(),
    ]


def sglang_modules():
    from flashinfer.jit import gen_dsv3_fused_routing_module
    from flashinfer.jit.norm import gen_norm_module

    return [gen_norm_module(), gen_dsv3_fused_routing_module()]


def compile_flashinfer(engine, site):
    """What its JIT compiler would take minutes over at the server's start."""
    sys.path.insert(0, str(site))
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"
    for module in {"vllm": vllm_modules, "sglang": sglang_modules}[engine]():
        module.build(verbose=False)
        module.aot_path.parent.mkdir(parents=True)
        shutil.copy(module.jit_library_path, module.aot_path)


def install(engine, site):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "-t", site]
    subprocess.run([*pip, "-r", ROOT / f"requirements/engine-{engine}.txt"], check=True)


def write_archive(engine, site, archive):
    for library, kept in KEPT[engine].items():
        blank_unused_images(site / library, kept)
    left_out = [f"--exclude={site.name}/{pattern}" for pattern in UNUSED]
    tar = ["tar", "-I", XZ, "--sort=name", *left_out, "-cf", archive]
    subprocess.run([*tar, "-C", site.parent, site.name], check=True)


def main(engine, archive):
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, f"{engine}-site")
        install(engine, site)
        compile_flashinfer(engine, site)
        write_archive(engine, site, archive)


if __name__ == "__main__":
    main(*sys.argv[1:])
