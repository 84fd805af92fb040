"""What the tests share. A test writes a small program, and `Shim.run` runs it in a preloaded child.

machine.py is where the program's memory lives, tensors.py builds operands there, modules.py and
cublaslt.py reach the hooks, and shim.py starts the child and reads its log.
"""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QUANTSAN_BUILD", ROOT / "build"))
