"""What the tests share. A test writes a small program, and `Shim.run` runs it in a preloaded child.

machine.py is where the program's memory lives, tensors.py builds operands there, modules.py and
cublaslt.py reach the hooks, and shim.py starts the child and reads its log.
"""

import fcntl
import os
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QUANTSAN_BUILD", ROOT / "build"))
# In a build. A program that loads it has its graphs scheduled as an engine's are.
STANDIN_PYTORCH = "tests/pytorch/libc10_cuda.so"


def file_of(topic):
    (path,) = (x for x in ROOT.glob(f"tests/*/test_{topic}.py") if x.parent.name != "gpu")
    return path


@contextmanager
def exclusively(folder):
    """For making something in `folder` that tests in other processes may be about to make too."""
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
