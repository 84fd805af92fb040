"""The scan's bandwidth on clean data, beside a device copy and other scans. Run under the shim."""

import ctypes
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import tvm_ffi

from timing import milliseconds

GIB = 1 << 30
Work = Callable[[], object]


def check(result: int) -> None:
    if result:
        raise RuntimeError(f"CUDA driver error {result}")


def baseline(fatbin: Path, name: str, blocks: int, threads: int, data: torch.Tensor) -> Work:
    driver = ctypes.CDLL("libcuda.so.1")
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    check(driver.cuModuleLoad(ctypes.byref(module), bytes(fatbin)))
    check(driver.cuModuleGetFunction(ctypes.byref(kernel), module, name.encode()))
    found = torch.zeros(1, dtype=torch.int32, device="cuda")

    def launch() -> None:
        values = [ctypes.c_uint64(v) for v in (data.data_ptr(), data.numel(), found.data_ptr())]
        pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
        check(driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None))

    return launch


def device_memory_taken(probe: tvm_ffi.Module) -> int:
    """By the shim's first check: its state and its kernels."""
    small = torch.zeros(16, device="cuda")
    torch.cuda.synchronize()
    free_before = torch.cuda.mem_get_info()[0]
    probe.scan(small)
    torch.cuda.synchronize()
    return int(free_before - torch.cuda.mem_get_info()[0])


def cases(folder: Path, probe: tvm_ffi.Module) -> dict[str, tuple[int, Work]]:
    """Each with the bytes that it moves. Codes under 0x7C are finite in every format."""
    pool = torch.randint(0, 0x7C, (2 * GIB,), dtype=torch.uint8, device="cuda")
    e4m3 = pool.view(torch.float8_e4m3fn)
    data, spare = e4m3[:GIB], torch.empty(GIB, dtype=torch.uint8, device="cuda")
    views = {
        "contiguous E4M3": data,
        "contiguous BF16": data.view(torch.bfloat16),
        "rows of 4096 in 8192": e4m3.view(-1, 8192)[:, :4096],
        "rows of 4096 in 8192, transposed": e4m3.view(-1, 8192)[:, :4096].t(),
        "rows of 5000 in 8192, unaligned": e4m3.view(-1, 8192)[:, 3:5003],
        "8 of 16 heads, 128 of 256 BF16": pool.view(torch.bfloat16).view(-1, 16, 256)[:, :8, :128],
    }
    table: dict[str, tuple[int, Work]] = {
        "device copy (read + written)": (2 * GIB, partial(spare.copy_, pool[:GIB]))
    }
    for name, view in views.items():
        table[f"quantsan, {name}"] = (view.numel() * view.itemsize, partial(probe.scan, view))
    fp4 = pool[: 512 * 16].expand(GIB // 512, -1)
    for rows in (128, 8):
        scan = partial(probe.scan_scales, pool[:GIB], fp4, rows)
        table[f"quantsan, E8M0 swizzled {rows}x4"] = (GIB, scan)

    kernel = partial(baseline, folder / "baselines.fatbin", data=data)
    full_grid = 2 * torch.cuda.get_device_properties().multi_processor_count
    return table | {
        "torch.isnan().any(), E4M3": (GIB, lambda: torch.isnan(data).any()),
        "one byte per thread": (GIB, kernel("byte_per_thread", GIB // 256, 256)),
        "eight vectors, 24 blocks": (GIB, kernel("eight_vectors", 24, 512)),
        "eight vectors, uncapped": (GIB, kernel("eight_vectors", full_grid, 512)),
    }


def main() -> None:
    folder = Path(sys.argv[1])
    probe = tvm_ffi.load_module(str(folder / "probe.so"))
    print(f"Device memory taken by the shim: {device_memory_taken(probe) / 2**20:.0f} MiB\n")
    rates = {
        name: size / statistics.median(milliseconds(work, 10) for _ in range(5)) / 1e6
        for name, (size, work) in cases(folder, probe).items()
    }
    copy_rate = next(iter(rates.values()))
    print("| Scan | GB/s | Of a copy |\n|---|--:|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.0f} | {rate / copy_rate:.0%} |")


if __name__ == "__main__":
    main()
