"""Plants faults from inside an engine's worker. All is written in place, as a weight update is, so
that captured graphs read it. An order is a JSON list: a method of `Planter`, and its arguments."""

import json
import multiprocessing
import re
from functools import partial

import torch

from engine.recipes import FP8, LARGEST

E4M3_NAN = 0x7F


def raw(tensor):
    """FP8 as bytes, which is how the engines keep a cache, and which every op takes."""
    return tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor


def fill_with_nan(tensor):
    raw(tensor).fill_(E4M3_NAN if tensor.element_size() == 1 else torch.nan)


class Planter:
    """`caches` has each layer's KV tensors, whose first axis is of slots or blocks."""

    def __init__(self, model, caches):
        self.model, self.caches, self.repairs = model, caches, []

    @torch.inference_mode()
    def obey(self, order):
        method, *arguments = json.loads(order)
        torch.cuda.synchronize()
        getattr(self, method)(*arguments)
        torch.cuda.synchronize()

    def parameter(self, pattern):
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            if re.fullmatch(pattern, name):
                return parameter.data
        raise LookupError(f"no parameter matches {pattern}")

    def kept(self, pattern):
        """A parameter that the next repair restores, with its output channels before its inputs."""
        tensor = self.parameter(pattern)
        self.repairs.append(partial(tensor.copy_, tensor.clone()))
        is_transposed = tensor.dtype == FP8 and tensor.stride(-1) != 1
        return tensor.mT if is_transposed else tensor

    def spoil_parameter(self, pattern, row, rank):
        """One element. Its first index is `row`, which picks an expert or a token."""
        tensor = raw(self.parameter(pattern))
        if torch.distributed.get_rank() != rank:
            return
        element = tensor[(row, *(size // 2 for size in tensor.shape[1:]))]
        self.repairs.append(partial(element.copy_, element.clone()))
        fill_with_nan(element)

    def multiply_parameter(self, pattern, factor):
        self.kept(pattern).mul_(factor)

    def copy_gate_over_up(self, pattern):
        scales = self.kept(pattern)
        gate, up = scales.chunk(2, 1 if scales.dim() == 3 else int(len(scales) == 1))
        up.copy_(gate)

    def swap_experts(self, pattern, one, other):
        tensor = self.kept(pattern)
        tensor[[one, other]] = tensor[[other, one]]

    def zero_last_rows(self, pattern, count):
        raw(self.kept(pattern))[-count:] = 0

    def train(self, noise):
        """An ordinary update: every FP8 value but 0 moves a little, and is quantized again."""
        names = [name for name, x in self.model.named_parameters() if x.dtype == FP8]
        for name in map(re.escape, names):
            codes, scales = self.kept(name), self.kept(f"{name}_scale(_inv)?")
            if scales.numel() == codes[..., 0].numel():
                scales = scales.view(*codes.shape[:-1], 1)
            blocks = codes.unflatten(-1, (scales.size(-1), -1)).unflatten(-3, (scales.size(-2), -1))
            scales = scales[..., None, :, None]
            weight = blocks.float() * scales
            weight += noise * weight.std() * torch.randn_like(weight) * (weight != 0)
            largest = weight.abs().amax((-3, -1), keepdim=True)
            scales.copy_(torch.where(largest > 0, largest / LARGEST, scales))
            blocks.copy_((weight / scales).clamp(-LARGEST, LARGEST))

    def spoil_cache(self, layer):
        """The middle one of the slots or blocks that were written since the last repair."""
        written = raw(self.caches[layer][0]).ne(0).flatten(1).any(1)
        # Padding goes to the first.
        (places,) = written[1:].nonzero(as_tuple=True)
        for cache in self.caches[layer]:
            fill_with_nan(cache[1 + int(places[len(places) // 2])])

    def reset_host_kv_scales(self):
        """Leaves the device tensors, which vLLM's KV writer reads, calibrated."""
        for module in self.model.modules():
            for name in {"_k_scale_float", "_v_scale_float"} & vars(module).keys():
                self.repairs.append(partial(setattr, module, name, getattr(module, name)))
                setattr(module, name, 1.0)

    def repair(self):
        """It also empties the caches, to which NaN has spread."""
        while self.repairs:
            self.repairs.pop()()
        for caches in self.caches:
            for cache in caches:
                raw(cache).zero_()


class VllmWorker:
    """For --worker-extension-cls. Orders come through /collective_rpc."""

    def obey_test(self, order):
        if not hasattr(self, "planter"):
            model = self.get_model()
            caches = [getattr(module, "kv_cache", None) for module in model.modules()]
            self.planter = Planter(model, [[x] for x in caches if torch.is_tensor(x)])
        self.planter.obey(order)


def take_over_weights_checker(scheduler):
    """SGLang sends the action of /weights_checker, which may be any text, to every rank."""
    runner = scheduler.tp_worker.model_runner
    planters = []

    def check_weights(action, **_):
        if not planters:
            pool, layers = runner.token_to_kv_pool, range(runner.model_config.num_hidden_layers)
            caches = [[pool.get_key_buffer(x), pool.get_value_buffer(x)] for x in layers]
            planters.append(Planter(runner.model, caches))
        planters[0].obey(action)

    runner.check_weights = check_weights


def sglang_plugin():
    """An entry point of `sglang.srt.plugins`. The first process has no scheduler."""
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    if multiprocessing.parent_process():
        target = "sglang.srt.managers.scheduler.Scheduler.run_event_loop"
        HookRegistry.register(target, take_over_weights_checker, HookType.BEFORE)
