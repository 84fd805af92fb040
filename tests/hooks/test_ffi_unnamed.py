"""Functions with no name, like CuTe DSL's kernels, are counted when they take low precision."""

import tvm_ffi

from harness.modules import GEMM_RULES, Gemm, load
from harness.tensors import ones


def test_a_call_on_fp8_is_counted_as_unchecked(host):
    def program(machine):
        module, runs = load(machine), []
        module.set_body(lambda: runs.append(1))
        kernel = module.unnamed()
        for format in ("e4m3", "e5m2", "e8m0"):
            kernel(4, ones(machine, "bf16", (4, 8)), ones(machine, format, (4, 8)))
        return len(runs)

    result = host.run(program)
    assert result.value == 3
    assert result.reasons == {"unnamed TVM-FFI function": {"no-rule": 3}}
    assert (result.summary["checked"], result.summary["unchecked"]) == (0, 3)


def test_other_calls_and_the_runtimes_containers_are_not(host):
    def program(machine):
        gemm = Gemm(machine)
        kernel = gemm.module.unnamed()
        kernel()
        kernel(*(ones(machine, format, (4,)) for format in ("bf16", "fp16", "fp32", "uint8")))
        tvm_ffi.Array([gemm.x])
        tvm_ffi.Map({"x": gemm.x})
        tvm_ffi.List([gemm.x]).append(gemm.w)
        tvm_ffi.Dict({})["x"] = gemm.x
        gemm()

    host.run(program, rules=GEMM_RULES).assert_silent(checked=1)
