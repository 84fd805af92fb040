"""The control file, from inside a program under test."""

import os
import time
from pathlib import Path


def command(text, obeyed=1, mode=0o600):
    """Writes the control file, and waits until the log shows that it was obeyed."""
    folder = Path(os.environ["QUANTSAN_LOG"])
    (log,) = folder.glob("*.jsonl")
    before = log.read_text().count('"control"')
    (folder / "new").write_bytes(text)
    (folder / "new").chmod(mode)
    (folder / "new").replace(folder / "control")
    deadline = time.monotonic() + (60 if obeyed else 1)
    while (
        log.read_text().count('"control"') < before + max(obeyed, 1) and time.monotonic() < deadline
    ):
        time.sleep(0.01)
