"""vLLM's Triton KV writer and attention, of each pinned release.

On the stand-in driver the kernels are compiled, but compute nothing.
"""

import pytest

from harness.graphs import open_device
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
