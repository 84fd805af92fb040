"""vLLM's Triton KV writers and attention, of each pinned release.

On the stand-in driver the kernels are compiled, but compute nothing.
"""

import pytest

from harness.graphs import in_turn, open_device, plant_in_turn
from harness.shim import problems
from harness.upstream import versions

NAN = float("nan")
WRITE, ATTENTION = "vllm_triton_kv_write", "vllm_triton_attention"
# The tensor, the place and the value to plant; then the op, kind and role of the finding.
FAULTS = [
    ("key", (1, 1, 5), NAN, WRITE, "nan", "input"),
    ("value", (0, 1, 7), NAN, WRITE, "nan", "input"),
    ("v_scale", 0, NAN, WRITE, "scale-nan", "v_scale"),
    ("query", (1, 3, 5), NAN, ATTENTION, "nan", "input"),
    ("k_descale", 0, 1.0, ATTENTION, "kv-scale-default", "k_scale"),
    ("v_descale", 0, 0.5, ATTENTION, "kv-scale-mismatch", "v_scale"),
]


@pytest.mark.parametrize("version", versions("vllm"))
@pytest.mark.parametrize("kind", ["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_faults_planted_after_capture(torch_shim, tmp_path, kind, version):
    """Each comes after healthy replays, whose row of padding is all NaN."""

    def program():
        from harness.triton_attention import decode_step

        device = open_device(kind, tmp_path)
        x, work = decode_step(version, tmp_path, device.put)
        x.query[2] = x.key[2] = x.value[2] = x.out[2] = NAN
        work()
        step = device.captured(work)
        for name, place, value, *_ in FAULTS:
            for _ in range(3):
                assert step()[:2].isfinite().all()
            tensor = getattr(x, name)
            healthy, tensor[place] = tensor[place].item(), value
            step().sum().item()
            tensor[place] = healthy

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    errors = problems(result)
    assert [(f["op"], f["kind"], f["role"]) for f in errors] == [fault[3:] for fault in FAULTS]
    assert [f["run"] for f in errors] == [5 + 4 * number for number in range(len(FAULTS))]
    assert (result.summary["checked"], result.reasons) == (4, {})


def test_a_cache_that_is_mapped_in_part_is_checked(torch_shim, tmp_path):
    """vLLM 0.35.0's views of its cache span addresses that have no memory yet."""

    def program():
        from harness.triton_attention import decode_step

        device = open_device("standin", tmp_path)
        x, work = decode_step(versions("vllm")[-1], tmp_path, device.put, pages=1 << 16)
        plant_in_turn(vars(x), {"query": (1, 3, 5)}, device.captured(work))

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    assert [(f["op"], f["first"], f["run"]) for f in problems(result)] == [
        (ATTENTION, [1, 3, 5], 3)
    ]
    assert (result.summary["checked"], result.reasons) == (2, {})


KEY_AND_VALUE = {"key": (1, 1, 5), "value": (0, 1, 7)}
# The place of each fault, and the operands that are then named. Slot 49 is token 1 of page 3.
OTHER_WRITERS = {
    "diffkv_write": (
        KEY_AND_VALUE | {"k_scale": (0,), "v_scale": (0,), "cache": (3, 1, 1, 90)},
        "key_ptr value_ptr k_scale v_scale kv_cache_ptr",
    ),
    "per_token_head_write": (
        KEY_AND_VALUE | {"k_scales": (3, 1, 1), "v_scales": (3, 1, 0)},
        "key_ptr value_ptr k_scale_cache_ptr v_scale_cache_ptr",
    ),
    "dsa_write": (
        {"kv": (1, 9), "k_pe": (0, 3), "norm": (77,), "scale": (0,), "cache": (3, 1, 570)},
        "kv_ptr kpe_ptr kv_rms_norm_w_ptr mla_cache_scale_ptr mla_cache_ptr",
    ),
}


@pytest.mark.parametrize("version", versions("vllm"))
@pytest.mark.parametrize("writer", OTHER_WRITERS)
def test_the_other_writers_arm_the_run_and_find_faults(torch_shim, tmp_path, writer, version):
    faults, operands = OTHER_WRITERS[writer]

    def program():
        from harness import triton_attention

        device = open_device("standin", tmp_path)
        tensors, work = getattr(triton_attention, writer)(version, tmp_path, device.put)
        plant_in_turn(tensors, faults, device.captured(work))

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    errors = problems(result)
    assert [f["operand"] for f in errors] == operands.split()
    assert [(tuple(f["first"]), f["run"]) for f in errors] == in_turn(faults)
    assert (result.summary["checked"], result.summary["armed"], result.reasons) == (1, True, {})


def test_the_dsa_writer_with_no_cache_or_a_packed_one_is_quiet(torch_shim, tmp_path):
    def program():
        from harness.triton_attention import dsa_write

        device = open_device("standin", tmp_path)
        for kind in (None, "fp8_ds_mla"):
            tensors, work = dsa_write(versions("vllm")[-1], tmp_path, device.put, kind)
            tensors["cache"][:] = NAN
            work()
        device.machine.synchronize()

    result = torch_shim.run(program, TRITON_CACHE_DIR=str(tmp_path / "cache"))
    assert (problems(result), result.summary["checked"], result.reasons) == ([], 1, {})
