"""The pybind11 hook and its built-in rules: on a stand-in, and on vLLM 0.26.0's own DeepGEMM."""

import contextlib
import importlib.util
import sysconfig

import pytest
import torch

from harness import BUILD, upstream
from harness.outcomes import in_child, reported
from harness.records import RECORD, joined, missed, record_of
from harness.shim import of_type

NAN = float("nan")
E, M, N, K = 2, 4, 128, 256
FUNCTIONS = {
    "deep_gemm_dense.pybind": "fp8_gemm_nt",
    "deep_gemm_contiguous.pybind": "m_grouped_fp8_fp4_gemm_nt_contiguous",
    "deep_gemm_masked.pybind": "m_grouped_fp8_fp4_gemm_nt_masked",
}
ROLES = {
    "a[0]": "input",
    "a[1]": "input_scale",
    "b[0]": "weight",
    "b[1]": "weight_scale",
    "d": "output",
}


def load(folder, name="_C", binary=None):
    path = folder / f"deep_gemm/{name}.so"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(binary or (BUILD / "tests/pybind_module.so").read_bytes())
    spec = importlib.util.spec_from_file_location(f"vendored.deep_gemm.{name}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def call(module, rule, fault, product=1):
    """As vLLM calls it. A grouped GEMM's last row is padding, and holds NaN."""
    experts = () if "dense" in rule else (E,)
    rows = (E, M) if "masked" in rule else (M,)
    shapes = (*rows, K), (*rows, K // 128), (*experts, N, K), (*experts, 1, K // 128), (*rows, N)
    tensors = dict(zip(ROLES, map(torch.ones, shapes), strict=True))
    for name in ("a[0]", "a[1]", "d") if experts else ():
        tensors[name][..., -1, :] = NAN
    if fault:
        tensors[fault].view(-1)[1] = NAN
    a, sfa, b, sfb, d = tensors.values()
    more = [torch.tensor([0, 0, 1, -1]).int()] if "contiguous" in rule else []
    more += [torch.tensor([M - 1] * E).int(), 1] if "masked" in rule else []
    module.kernel = lambda out: out.copy_(d * product)
    pairs = (a.to(torch.float8_e4m3fn), sfa), (b.to(torch.float8_e4m3fn), sfb)
    out = torch.full_like(d, NAN, dtype=torch.bfloat16)
    getattr(module, FUNCTIONS[rule])(*pairs, out, *more, disable_ue8m0_cast=True)


def assert_each_is_found(result, cases, reasons):
    logs = {log[0]["pid"]: log for log in result.logs}
    for pid, (rule, fault) in zip(result.value, cases, strict=True):
        (op,) = of_type(logs[pid], "summary")[-1]["ops"]
        assert (op["op"], op["reasons"], of_type(logs[pid], "gap")) == (rule, reasons, [])
        expected = [(fault, ROLES[fault], 1)] if fault else []
        assert reported(logs[pid], ("operand", "role", "count")) == expected


def test_each_fault_is_found_and_each_healthy_twin_is_silent(any_torch):
    cases = [(rule, fault) for rule in FUNCTIONS for fault in (None, *ROLES)]

    def program():
        torch.set_num_threads(1)
        module = load(any_torch.folder)
        return [in_child(call, module, *case) for case in cases]

    assert_each_is_found(any_torch.run(program), cases, {})


def test_a_right_product_is_silent_and_a_wrong_one_is_found(torch_shim):
    cases = [(rule, None, product) for rule in FUNCTIONS for product in (K, K / 2)]

    def program():
        torch.set_num_threads(1)
        module = load(torch_shim.folder)
        return [in_child(call, module, *case) for case in cases]

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    found = {log[0]["pid"]: reported(log, ("kind", "operand")) for log in result.logs}
    assert [found[pid] for pid in result.value] == [[], [("gemm-error", "d")]] * len(FUNCTIONS)


def test_a_square_weight_is_recomputed_only_in_the_form_that_takes_it_as_n_by_k(torch_shim):
    def program():
        torch.manual_seed(3)
        module = load(torch_shim.folder)
        a, b = (torch.randn(rows, K).to(torch.float8_e4m3fn) for rows in (M, K))
        module.kernel = lambda out: out.copy_(a.float() @ b.float())
        for gemm in (module.fp8_fp4_gemm_nn, module.fp8_fp4_gemm_nt):
            gemm((a, torch.ones(M, 2)), (b.clone(), torch.ones(2, 2)), torch.empty(M, K).bfloat16())

    result = torch_shim.run(program, QUANTSAN_LEVEL="deep")
    check = result.check("gemm")
    assert ([f["kind"] for f in result.findings], check["planned"]) == (["gemm-error"], 1)
    assert result.checked == {"deep_gemm_dense.pybind": 2}


def test_the_live_rows_of_each_function_are_recorded(torch_shim):
    def program():
        module = load(torch_shim.folder)
        for rule in FUNCTIONS:
            call(module, rule, None, K)

    result = torch_shim.run(program, **RECORD)
    dense, contiguous, masked = record_of(result).values()
    assert (len(joined(dense, "output")), missed(result)) == (M, {})
    for samples in contiguous, masked:
        assert set(joined(samples, "experts").flat) == {0, 1}
    for sample in *dense, *contiguous, *masked:
        assert (sample.values == 1).all()
        assert (sample["output"] == K).all()


def test_the_real_modules_arguments_are_checked_before_it_fails_for_want_of_a_gpu(torch_shim):
    cases = [(rule, fault) for rule in FUNCTIONS for fault in (None, *ROLES) if fault != "d"]
    path = "vllm/third_party/deep_gemm/_C" + sysconfig.get_config_var("EXT_SUFFIX")

    def program():
        def fail(*arguments):
            with pytest.raises(RuntimeError):
                call(*arguments)

        torch.set_num_threads(1)
        module = load(torch_shim.folder, binary=upstream.wheel("vllm", "0.26.0").read(path))
        return [in_child(fail, module, *case) for case in cases]

    assert_each_is_found(torch_shim.run(program, CUDA_VISIBLE_DEVICES=""), cases, {"rejected": 1})


@pytest.mark.parametrize("name", ["_C", "single"])
def test_keywords_defaults_results_and_functions_that_do_not_fit(torch_shim, name):
    rules = f"""
    rule dense other
      python-function deep_gemm.{name} fp8_fp4_gemm_nt
      named a:list c? compiled_dims:str disable_ue8m0_cast:bool recipe:any
      skip if compiled_dims="n?k)" disable_ue8m0_cast=false c=none
      skip if recipe[1]=7
      input a[1]
      output result[1]
    rule other other
      python-function *.{name} overloaded
      python-function *.{name} by_hand
      named x
      input x
    """

    def program():
        module, good, bad = load(torch_shim.folder, name), torch.ones(2), torch.tensor([1, NAN])
        module.kernel = lambda d: (bad, d + 0)
        gemm = module.fp8_gemm_nt
        gemm((bad, bad), None, bad)
        gemm((bad, bad), None, bad, c=good, recipe=[1.5, 7.0])
        gemm(d=good, b=object(), a=[bad, torch.nn.Parameter(good)], compiled_dims="k")
        gemm((bad, good), None, bad, None, None, "n,k)", True)
        with contextlib.suppress(TypeError):
            gemm((bad, good), None, None, c=good)
        return module.overloaded(bad), module.by_hand(3), gemm is module.fp8_fp4_gemm_nt

    result = torch_shim.run(program, rules)
    assert (result.value, result.found) == ((1, 3, True), [("nan", "output", 1, [1])])
    assert result.checked == {"dense": 2}
    assert result.reasons == {"dense": {"rejected": 1}, "other": {"schema": 1}}
    assert result.gaps == [(f"deep_gemm.{name}::by_hand", "abi")]
