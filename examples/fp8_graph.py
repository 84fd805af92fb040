"""An FP8 model replayed from a CUDA graph. A botched weight update spoils one layer's scales."""

import torch

WIDTH, LAYERS, STEPS = 1024, 4, 6


def quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = x.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 448
    return (x / scale).to(torch.float8_e4m3fn), scale


class Layer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.scale = quantize_rows(torch.randn(WIDTH, WIDTH, device="cuda") / 24)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        codes, scale = quantize_rows(x)
        x = torch._scaled_mm(codes, self.weight.t(), scale, self.scale.t(), out_dtype=x.dtype)
        return torch.nn.functional.gelu(x)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(*(Layer() for _ in range(LAYERS)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


def serve(model: Model) -> None:
    x = torch.randn(16, WIDTH, device="cuda", dtype=torch.bfloat16)
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = model(x)

    for step in range(STEPS):
        if step == 3:
            model.layers[2].scale[96:108] = float("nan")
        x.normal_()
        graph.replay()
        print(f"step {step}: mean output {out.mean().item():.4f}", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    # Layers are named in the background. A model that is freed within milliseconds may be missed.
    model = Model()
    serve(model)
