"""Faults for vLLM's --worker-extension-cls, which a test plants through /collective_rpc."""

import torch


class Faults:
    @torch.inference_mode()
    def write_nan(self, parameter, index):
        """In place, as a weight update does, so that captured graphs read it."""
        self.get_model().get_parameter(parameter).view(-1)[int(index)] = torch.nan

    def reset_host_kv_scales(self):
        """Leaves the device tensors, which the KV writer reads, calibrated."""
        for module in self.get_model().modules():
            if hasattr(module, "_k_scale_float"):
                module._k_scale_float = module._v_scale_float = 1.0
