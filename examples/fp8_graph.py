"""An FP8 model replayed from a CUDA graph. A botched weight update spoils one layer's scales."""

import torch

WIDTH, LAYERS, STEPS = 1024, 4, 6


def quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = x.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 448
    return (x / scale).to(torch.float8_e4m3fn), scale


def forward(x: torch.Tensor, layers: list[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
    for weight, weight_scale in layers:
        codes, scale = quantize_rows(x)
        x = torch._scaled_mm(codes, weight.t(), scale, weight_scale.t(), out_dtype=torch.bfloat16)
        x = torch.nn.functional.gelu(x)
    return x


def main() -> None:
    torch.manual_seed(0)
    layers = [quantize_rows(torch.randn(WIDTH, WIDTH, device="cuda") / 24) for _ in range(LAYERS)]
    x = torch.randn(16, WIDTH, device="cuda", dtype=torch.bfloat16)
    forward(x, layers)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = forward(x, layers)

    for step in range(STEPS):
        if step == 3:
            layers[2][1][96:108] = float("nan")
        x.normal_()
        graph.replay()
        print(f"step {step}: mean output {out.mean().item():.4f}", flush=True)


if __name__ == "__main__":
    main()
