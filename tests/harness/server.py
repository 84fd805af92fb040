"""A server for the command's tests. Each line of its input is a step: `ok`, or `nan` for a bad one.

It answers each with `done`, and leaves at the end of its input.
"""

import os
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    sys.modules["torch"] = None  # TVM-FFI would spend seconds importing it.
    from harness.machine import create
    from harness.modules import Gemm

    with tempfile.TemporaryDirectory() as folder:
        machine = create(sys.argv[1], Path(folder))
        gemm = Gemm(machine)
        step = machine.capture(gemm)
    for line in sys.stdin:
        gemm.x[1, 2] = float("nan") if line.strip() == "nan" else 1.0
        step()
        machine.synchronize()
        os.write(2, b"done\n")  # in one piece, since the reporter writes there too
