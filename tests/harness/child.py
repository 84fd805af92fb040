"""The preloaded process: runs the pickled program in the given folder, and pickles its result."""

import pickle
import resource
import sys
from pathlib import Path

if __name__ == "__main__":
    folder, kind = Path(sys.argv[1]), sys.argv[2]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if kind != "torch":
        sys.modules["torch"] = None  # TVM-FFI would spend seconds importing it.
    program = pickle.loads((folder / "program").read_bytes())
    if kind == "torch":
        value = program()
    else:
        from harness.machine import create

        machine = create(kind, folder)
        value = program(machine)
        machine.synchronize()
    (folder / "value").write_bytes(pickle.dumps(value))
