"""A four-layer MXFP8 model on the CPU. A botched weight update spoils one layer's scales."""

import sys

import numpy as np
import tvm_ffi

WIDTH, LAYERS, STEPS = 512, 4, 6


def main() -> None:
    kernels = tvm_ffi.load_module(sys.argv[1])
    random = np.random.default_rng(0)
    weights = random.integers(0, 0x7F, (LAYERS, WIDTH, WIDTH), np.uint8)
    weights |= random.integers(0, 2, weights.shape, np.uint8) << 7
    scales = np.full((LAYERS, WIDTH, WIDTH // 32), 116, np.uint8)

    for step in range(STEPS):
        if step == 3:
            scales[2].reshape(-1)[96 * 16 + 12 :][:1056] = 0xFF
        x = random.standard_normal((2, WIDTH), np.float32)
        for weight, scale in zip(weights, scales, strict=True):
            out = np.empty_like(x)
            kernels.linear(x, weight, scale, out)
            x = out
        print(f"step {step}: mean output {x.mean():.4f}", flush=True)


if __name__ == "__main__":
    main()
