"""What the tests of real PyTorch programs share. They import torch only in the child."""

import hashlib
from types import SimpleNamespace


def captured(work):
    """A function that replays `work` and returns its output."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = work()
    return lambda: (graph.replay(), out)[1]


def digest(tensor):
    return hashlib.sha256(tensor.float().cpu().numpy().tobytes()).hexdigest()


def plant_in_each(tensors, step):
    """Two NaNs where there is room, in one operand at a time, each gone before the next."""
    expected = []
    for role, tensor in tensors.items():
        assert step().isfinite().all()
        saved = tensor.clone()
        first, last = [n * 2 // 3 for n in tensor.shape], [n - 1 for n in tensor.shape]
        tensor[tuple(first)] = tensor[tuple(last)] = float("nan")
        step().isfinite().all().item()
        tensor.copy_(saved)
        is_scale = role.endswith("scale")
        index = first[:-1] if is_scale and tensor.shape[1:] and tensor.shape[-1] == 1 else first
        expected.append(("scale-nan" if is_scale else "nan", role, 1 + (first != last), index))
    return expected


def plant_in_turn(tensors, places, step):
    """One NaN in each named tensor, after two healthy steps, and gone before the next."""
    for name, place in places.items():
        step()
        step()
        tensor = tensors[name]
        healthy = tensor[place].item()
        tensor[place] = float("nan") if tensor.is_floating_point() else 0xFF
        step()
        tensor[place] = healthy


def in_turn(places):
    """The place and run of each finding of plant_in_turn."""
    return [(place, 3 * run) for run, place in enumerate(places.values(), 1)]


def squeezed(found):
    """Without the axes of length 1. On every other axis the fault is planted past index 0."""
    return [(*finding, [index for index in first if index]) for *finding, first in found]


def dequantized(codes, scales):
    """Each scale covers an equal part of every dimension."""
    scales = scales.view(*scales.shape, *[1] * (codes.dim() - scales.dim()))
    for axis, (size, count) in enumerate(zip(codes.shape, scales.shape, strict=True)):
        scales = scales.repeat_interleave(size // count, axis)
    return codes.float() * scales


def open_device(kind, folder):
    """Where Triton runs: on the GPU, or on the stand-in driver."""
    if kind == "gpu":
        return SimpleNamespace(put=lambda tensor: tensor.cuda(), captured=captured)
    from harness.triton_runtime import Standin

    return Standin(folder)
