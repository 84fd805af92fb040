"""Says which PyTorch module owns an address, and what the modules hold. The shim runs this inside
the host, on a thread of its own, while the host goes on: so each table of a module is copied before
it is walked."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import ref

import torch

NO_EXPERT = -1
FORMATS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}

# The module that held each address when it was last found.
last_owners: dict[int, ref[Any]] = {}


class Owner(NamedTuple):
    path: str | None
    expert: int
    is_shared: bool
    is_new: bool


def module_classes() -> list[type]:
    classes: dict[int, type] = {}
    queue = [torch.nn.Module]
    while queue:
        known = queue.pop()
        if id(known) not in classes:
            classes[id(known)] = known
            queue += type.__subclasses__(known)
    return list(classes.values())


def rank() -> tuple[int, int]:
    group = torch.distributed
    if group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return 0, 0


def table(module: Any, name: str) -> list[tuple[str, Any]]:
    return [item for item in list(vars(module).get(name, {}).items()) if item[1] is not None]


def is_compiler_made(module: Any) -> bool:
    """torch.compile's wrappers and graphs hold the model's parts under names of their own."""
    return type(module).__module__.startswith(("torch._dynamo", "torch.fx"))


def tree(root: Any) -> dict[int, str]:
    """The shortest path to each module, by its id."""
    paths, queue = {id(root): ""}, deque([root])
    while queue:
        parent = queue.popleft()
        for name, child in table(parent, "_modules"):
            if id(child) not in paths:
                step = "" if name == "_orig_mod" else f".{name}"
                paths[id(child)] = (paths[id(parent)] + step).lstrip(".")
                queue.append(child)
    return paths


def paths_of(modules: dict[int, Any]) -> dict[int, str]:
    """The largest model keeps plain paths. Another kind of model with the same paths, such as the
    small model of speculative decoding, has its class in front."""
    own = {key: module for key, module in modules.items() if not is_compiler_made(module)}
    children = {id(child) for module in own.values() for _, child in table(module, "_modules")}
    trees = [(module, tree(module)) for key, module in modules.items() if key not in children]
    trees.sort(key=lambda item: (is_compiler_made(item[0]), -len(item[1])))
    paths: dict[int, str] = {}
    taken = set(trees[0][1].values()) - {""} if trees else set()
    for root, members in trees:
        kind = type(root).__name__
        needs_prefix = type(root) is not type(trees[0][0]) and not taken.isdisjoint(
            members.values()
        )
        for key, path in members.items():
            if key in modules and key not in paths:
                paths[key] = f"{kind}.{path}" if needs_prefix and path else path or kind
    return paths


def plain_tensors(value: Any, depth: int = 3) -> Iterator[Any]:
    """A quantized or distributed tensor only wraps those that have memory."""
    kind = type(value)
    inner: list[Any] = []
    if kind in (list, tuple):
        inner = list(value[:64])
    elif "triton_kernels" in kind.__module__ or kind.__name__.endswith("MoEMethod"):
        # These hold gpt-oss's experts, in a tensor class that is not PyTorch's.
        inner = list(vars(value).values())
    elif not issubclass(kind, torch.Tensor):
        return
    elif kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        yield value
    elif hasattr(kind, "__tensor_flatten__"):
        inner = [getattr(value, name) for name in value.__tensor_flatten__()[0]]
    for part in inner if depth else ():
        yield from plain_tensors(part, depth - 1)


def held(values: list[Any], addresses: list[int]) -> Iterator[tuple[int, int]]:
    """The addresses that lie in these values, each with its place in a stack of matrices."""
    for value in values:
        # Sparse, lazy and half-built tensors have no address to give.
        with suppress(Exception):
            for tensor in plain_tensors(value):
                begin, size = tensor.data_ptr(), tensor.element_size()
                steps = [stride * size for stride in tensor.stride()]
                last = sum((tensor.size(axis) - 1) * step for axis, step in enumerate(steps))
                end = begin + last + size if begin and tensor.numel() else begin
                first = bisect_left(addresses, begin)
                for address in addresses[first : bisect_left(addresses, end, first)]:
                    is_stack = len(steps) > 2 and steps[0] == max(steps) > 0
                    yield address, (address - begin) // steps[0] if is_stack else NO_EXPERT


def expert_of(path: str, place_in_stack: int) -> int:
    numbered = re.search(r"experts?[._](\d{1,9})(\.|$)", path)
    if numbered:
        return int(numbered[1])
    return place_in_stack if "expert" in path or "moe" in path else NO_EXPERT


def is_new_owner(address: int, module: Any) -> bool:
    """A model that is freed may leave its addresses to another."""
    last, last_owners[address] = last_owners.get(address), ref(module)
    return last is not None and last() is None


def owners(found: list[Any], wanted: list[int]) -> list[Owner]:
    """A parameter or buffer outranks a plain attribute."""
    modules = {id(module): module for module in found}
    paths, addresses = paths_of(modules), sorted(set(wanted))
    answers: dict[int, Owner] = {}
    for tables in (["_parameters", "_buffers"], []):
        for key, path in paths.items():
            module = modules[key]
            values = [value for name in tables for _, value in table(module, name)]
            with torch._C.DisableTorchFunction():
                hits = list(held(values if tables else list(vars(module).values()), addresses))
            for address, place in hits:
                if address not in answers:
                    is_new = is_new_owner(address, module)
                    answers[address] = Owner(path, expert_of(path, place), False, is_new)
                elif answers[address].path != path and not is_compiler_made(module):
                    answers[address] = answers[address]._replace(is_shared=True)
        addresses = [address for address in addresses if address not in answers]
    return [answers.get(address, Owner(None, NO_EXPERT, False, False)) for address in wanted]


def float_parameters(found: list[Any]) -> list[tuple[int, str, str, int, int]]:
    """The address, name, format, elements and columns of each that is plain and contiguous.
    Attention's sinks are left out, since minus infinity is how a head has none."""
    listed = []
    for module in found:
        for name, value in table(module, "_parameters"):
            if "sink" in name:
                continue
            with suppress(Exception), torch._C.DisableTorchFunction():
                for tensor in plain_tensors(value, 0):
                    if tensor.is_contiguous() and tensor.numel() and tensor.dtype in FORMATS:
                        columns = tensor.size(-1) if tensor.dim() > 1 else 0
                        kind = FORMATS[tensor.dtype]
                        listed.append((tensor.data_ptr(), name, kind, tensor.numel(), columns))
    return listed


def is_encoder(found: list[Any]) -> bool:
    """By vLLM's attention layers, each of which has a `kv_cache`, if only an empty one."""
    types = [vars(module).get("attn_type") for module in found if "kv_cache" in vars(module)]
    return bool(types) and all(kind == "encoder_only" for kind in types)
