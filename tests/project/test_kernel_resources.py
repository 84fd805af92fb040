"""Each kernel's stack, size and register spills, as cuobjdump reads them from its machine code."""

import os
import re
import shutil
import struct
import subprocess
import sysconfig

import pytest

from harness import BUILD

# For a kernel that needs more, the driver waits for the GPU and allocates at the first launch.
DEFAULT_STACK = 1024
# Spill stores and loads in a kernel's own body, which a clean call runs. The functions that it
# calls are the slow path, and may spill.
MAX_SPILLS = 32
# An H100 fetches so much of a kernel as it launches it.
PREFETCHED_BYTES = 64 << 10


def cuobjdump(*arguments, cwd=None):
    folders = f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin", os.environ["PATH"]
    program = shutil.which("cuobjdump", path=os.pathsep.join(folders))
    assert program, "cuobjdump is missing: install requirements/test.txt"
    return subprocess.check_output([program, *arguments], cwd=cwd, text=True)


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    """One file for each architecture that was built."""
    folder = tmp_path_factory.mktemp("cubins")
    cuobjdump("-xelf", "all", (BUILD / "device/kernels.fatbin").resolve(), cwd=folder)
    paths = sorted(folder.iterdir())
    assert paths
    return paths


def stacks(cubin):
    """Bytes by kernel. A kernel that recurses has the stack UNKNOWN."""
    found = dict(re.findall(r"Function (\S+):\s+.*STACK:(\w+)", cuobjdump("-res-usage", cubin)))
    assert found
    return found


def deep_stacks(cubin):
    return {k: x for k, x in stacks(cubin).items() if not x.isdigit() or int(x) >= DEFAULT_STACK}


def end_of_body(listing, kernel):
    """The functions that a kernel calls follow its body, as symbols named $KERNEL$FUNCTION."""
    callees = re.findall(rf"^ *0x\w+ +(0x\w+) .* \${kernel}\$", listing, re.M)
    return min((int(x, 16) for x in callees), default=float("inf"))


def heavy_spills(listing, kernels):
    """`listing` is from `cuobjdump -elf`, which gives the offset of every spill instruction."""
    counts = {}
    for kernel in kernels:
        end = end_of_body(listing, kernel)
        attributes = re.search(rf"^\.nv\.info\.{kernel}\n(.*?)^\.", listing, re.M | re.S)[1]
        spills = re.findall(r"SpillRefill\s*:\s*Offset\s*:\s*(0x\w+)", attributes)
        counts[kernel] = sum(int(x, 16) < end for x in spills)
    return {kernel: count for kernel, count in counts.items() if count > MAX_SPILLS}


def test_every_stack_is_under_the_drivers_default(cubins):
    for cubin in cubins:
        assert deep_stacks(cubin) == {}, cubin.name


def test_no_kernels_body_spills_much(cubins):
    for cubin in cubins:
        assert heavy_spills(cuobjdump("-elf", cubin), stacks(cubin)) == {}, cubin.name


def test_an_h100_fetches_all_of_a_check_kernels_body_at_its_launch(cubins):
    (cubin,) = (x for x in cubins if "sm_90" in x.name)
    listing = cuobjdump("-elf", cubin)
    ends = [end_of_body(listing, x) for x in stacks(cubin) if x.startswith("quantsan_check")]
    assert 0 < max(ends) <= PREFETCHED_BYTES


def test_a_stack_of_1_kib_is_caught(cubins, tmp_path):
    """Rewrites each EIATTR_MIN_STACK_SIZE record: its header, a symbol's index, and the size."""
    size = struct.pack("<I", DEFAULT_STACK)
    for cubin in cubins:
        record = rb"(\x04\x12\x08\x00..\x00\x00)...."
        data = re.sub(record, lambda match: match[1] + size, cubin.read_bytes(), flags=re.S)
        (tmp_path / cubin.name).write_bytes(data)
        assert deep_stacks(tmp_path / cubin.name).keys() == stacks(cubin).keys()


def test_the_slow_paths_spills_would_be_caught_in_a_body(cubins):
    """Without the callees' symbols, the listing reads as if every call had been inlined."""
    lines = cuobjdump("-elf", cubins[0]).splitlines(keepends=True)
    assert heavy_spills("".join(x for x in lines if "$" not in x), stacks(cubins[0]))
