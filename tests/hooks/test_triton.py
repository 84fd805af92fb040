"""Binding by the names in Triton's cache. The real compiler fills it; the stand-in driver runs."""

import ctypes
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from triton.backends.nvidia.driver import make_launcher

from harness import triton_kernels
from harness.kernels import triton_kernel
from harness.tensors import ones
from harness.triton_kernels import RULES, compiled, scale_rows


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def variant(rows=4, columns=24, dtype="bf16", kernel=scale_rows):
    """The path of its cubin."""
    sizes = {"rows": rows, "columns": columns}
    sizes = {name: 1 if size == 1 else "i32" for name, size in sizes.items()}
    pointers = {"x": f"*{dtype}", "y": f"*{dtype}", "scale": "*fp32"}
    binary = compiled(kernel, **pointers, **sizes, pitch="i32", BLOCK=32)
    return binary.metadata_group["scale_rows.cubin"]


def scaling(machine, image, rows=4, columns=24, dtype="bf16"):
    x, y = ones(machine, dtype, (rows, columns), pitch=32), ones(machine, dtype, (rows, columns))
    scale = ones(machine, "fp32", (1,))
    return x, triton_kernel(
        machine, "scale_rows", image, x=x, y=y, scale=scale, rows=rows, columns=columns, pitch=32
    )


VARIANTS = [(4, 24, "bf16"), (1, 24, "bf16"), (24, 1, "bf16"), (4, 24, "fp16")]


@pytest.mark.parametrize("loaded_by", ["bytes", "path"])
def test_each_variant_of_a_kernel_is_read_by_its_own_signature(standin, loaded_by):
    paths = [variant(*each) for each in VARIANTS]

    def program(machine):
        for path, each in zip(paths, VARIANTS, strict=True):
            image = path if loaded_by == "path" else Path(path).read_bytes()
            x, kernel = scaling(machine, image, *each)
            kernel()
            x[-1, -1] = float("nan")
            kernel()
            machine.synchronize()
            kernel.unload()

    result = standin.run(program, RULES.replace("input x", "weight x"))
    assert [(f["format"], f["count"], f["first"], f["run"]) for f in result.findings] == [
        (dtype, 1, [rows - 1, columns - 1], 2) for rows, columns, dtype in VARIANTS
    ]
    assert result.reasons == {}


def test_an_entry_that_another_process_has_overwritten_still_serves(standin, cache, tmp_path):
    """The cache's key leaves out the path of the source, and the cubin holds it."""
    cubin = Path(variant())
    image = cubin.read_bytes()
    shutil.rmtree(cache)
    elsewhere = shutil.copy(triton_kernels.__file__, tmp_path)
    assert Path(variant(kernel=runpy.run_path(elsewhere)["scale_rows"])) == cubin
    assert cubin.read_bytes() != image
    standin.run(lambda machine: scaling(machine, image)[1](), RULES).assert_silent(checked=1)


def reasons(standin, image, rules=RULES):
    return standin.run(lambda machine: scaling(machine, image)[1](), rules).reasons["scale_rows"]


@pytest.mark.parametrize("damage", ["missing", "cut", "other-sizes", "twin"])
def test_a_cache_that_does_not_say_leaves_the_kernel_unchecked(standin, cache, damage):
    cubin = Path(variant())
    ttir = cubin.with_suffix(".ttir")
    text = ttir.read_text()
    if damage == "missing":
        ttir.unlink()
    elif damage == "cut":
        ttir.write_text(text[: text.index("%scale") + 3])
    elif damage == "other-sizes":
        ttir.write_text(text.replace("%rows: i32", "%rows: i64"))
    else:
        shutil.copytree(cubin.parent, cache / "twin")
        ttir.write_text(text.replace("bf16", "f16"))
    assert reasons(standin, cubin.read_bytes()) == {"schema": 1}


@pytest.mark.parametrize(
    ("old", "new", "reason"), [("pitch", "stride", "signature"), (" y", " out", "argument")]
)
def test_a_renamed_argument_is_not_taken_for_a_dropped_one(standin, old, new, reason):
    assert reasons(standin, variant(), RULES.replace(old, new)) == {reason: 1}


CALL_RULES = """
rule scale_rows quantize
  kernel scale_rows
  named x y scale block:int
  input x if block=32
  input_scale scale
  output y
"""


def test_a_rule_with_no_tensor_line_takes_shapes_and_constexprs_from_the_call(torch_shim, tmp_path):
    def program():
        import torch

        from harness.triton_runtime import Standin

        device = Standin(tmp_path)
        whole = device.put(torch.full((6, 32), torch.nan).half())
        x, y, scale = whole[1:5, :24].fill_(1), *map(device.put, (torch.ones(4, 24), torch.ones(1)))

        def launch(x, block=32):
            kernel = triton_kernels.scale_rows[(4,)](x, y, scale, 4, 24, 32, BLOCK=block)
            device.machine.synchronize()
            return kernel

        kernel = launch(x)
        references = sys.getrefcount(x)
        x[3, 23] = torch.nan
        launch(x)
        launch(x, block=64)
        launch(torch.ones(4, 24).half())
        launch(device.put(torch.ones(4, 24).double()))
        launch(x.view(1, 1, 1, 1, 4, 24))
        kernel[(4, 1, 1)](x, y, scale, 4, 24, 32, 32)
        return sys.getrefcount(x) - references

    result = torch_shim.run(program, CALL_RULES)
    assert [(f["format"], f["count"], f["first"], f["run"]) for f in result.findings] == [
        ("fp16", 1, [3, 23], 2)
    ]
    reasons = ["scale-mode", "allocation", "dtype", "signature", "schema"]
    assert (result.value, result.reasons) == (0, {"scale_rows": dict.fromkeys(reasons, 1)})


@pytest.mark.parametrize("is_faulty", [True, False])
def test_a_reinterpreted_tensor_has_its_wrappers_dtype(torch_shim, tmp_path, is_faulty):
    """As BF16, the bits of FP16's NaN are a finite number, and so are those of 1."""

    def program():
        import torch
        import triton

        from harness.triton_runtime import Standin

        device = Standin(tmp_path)
        x, y, scale = (device.put(torch.ones(shape).half()) for shape in ((4, 24), (4, 24), 1))
        x[2, 5] = torch.nan if is_faulty else 1
        wrapper = triton.reinterpret(x.view(torch.bfloat16), torch.float16)
        triton_kernels.scale_rows[(4,)](wrapper, y, scale, 4, 24, 24, BLOCK=32)
        device.machine.synchronize()

    result = torch_shim.run(program, CALL_RULES)
    assert result.found == [("nan", "input", 1, [2, 5])] * is_faulty
    assert result.checked == {"scale_rows": 1}


def test_a_storage_is_not_read_as_a_tensor(torch_shim, tmp_path):
    """Triton takes any object with a dtype and an address, and a storage has a `_cdata` too."""

    def program():
        import torch

        from harness.triton_runtime import Standin

        device = Standin(tmp_path)
        y, scale = map(device.put, (torch.ones(4, 24), torch.ones(1)))
        triton_kernels.scale_rows[(4,)](torch.ones(96).storage(), y, scale, 4, 24, 24, BLOCK=32)

    assert torch_shim.run(program, CALL_RULES).reasons == {"scale_rows": {"signature": 1}}


def test_tritons_launcher_asks_for_the_context_before_it_gives_up_the_gil():
    source = make_launcher({}, {0: "*fp32"}, None)
    assert "cuCtxGetCurrent(" in source.split("ensureCudaContext() {")[1].split("}")[0]
    launcher = source.split("PyObject* launch(")[1]
    assert launcher.index("ensureCudaContext()") < launcher.index("Py_BEGIN_ALLOW_THREADS")


def test_a_call_is_read_only_with_the_gil_and_serves_only_its_own_launch(torch_shim, tmp_path):
    def program():
        import torch

        from harness.triton_runtime import Standin

        device = Standin(tmp_path)
        x, y, scale = (device.put(torch.ones(shape)) for shape in ((4, 24), (4, 24), 1))

        def launch(rows):
            return triton_kernels.scale_rows[(4,)](x, y, scale, rows, 24, 24, BLOCK=32)

        one, other = (device.kernels[launch(rows).function] for rows in (4, 1))
        other()
        device.kernels[one.handle.value] = other
        launch(4)
        device.kernels[one.handle.value] = one
        launch(4)
        device.first_call = ctypes.CDLL(None)
        launch(4)
        device.machine.synchronize()

    result = torch_shim.run(program, CALL_RULES)
    assert (result.summary["checked"], result.reasons) == (3, {"scale_rows": {"schema": 3}})
