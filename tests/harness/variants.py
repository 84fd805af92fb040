"""Other builds of the project, made on first use inside the main build's folder."""

import json
import os
import subprocess
import sys
import sysconfig
from functools import cache

from harness import BUILD, ROOT, exclusively

NATIVE = ["quantsan", "server", "c10_cuda"]
ADDRESS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
STAND_INS = ["standin_module", "launch_caller", "matmul_caller_12", "matmul_caller_13"]
# Each one's targets, and its CMake variables.
VARIANTS = {
    "address": (
        [*NATIVE, *STAND_INS, "command"],
        {"C_FLAGS": ADDRESS, "C_FLAGS_RELWITHDEBINFO": "-O1 -g1"},
    ),
    "thread": (
        NATIVE,
        {"C_FLAGS": "-fsanitize=thread -Wno-tsan", "C_FLAGS_RELWITHDEBINFO": "-O1 -g1"},
    ),
    # The command is compiled, but there is no Jansson for aarch64 here to link it with.
    "aarch64": (
        [*NATIVE, "command_core", "dispatcher_caller"],
        {
            "C_COMPILER": "aarch64-linux-gnu-gcc",
            "C_FLAGS": "-Werror",
            "C_FLAGS_RELWITHDEBINFO": "-O1",
            "LIBRARY_PATH": f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}",
            "PREFIX_PATH": f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/cmake",
        },
    ),
}
SANITIZER_STATUS = 99
# The shim keeps its tables until the process ends, and the command leaves its own to the exit.
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:detect_leaks=0",
    "UBSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:print_stacktrace=1",
    "TSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}",
}


@cache
def variant(name):
    folder, (targets, variables) = BUILD / name, VARIANTS[name]
    configure = ["-S", ROOT, "-B", folder, f"-DQUANTSAN_FATBIN={BUILD}/device/kernels.fatbin"]
    configure += ["-DQUANTSAN_TESTS=ON", f"-DQUANTSAN_PYTHON={sys.executable}"]
    configure += [f"-DCMAKE_{key}={value}" for key, value in variables.items()]
    build = ["--build", folder, "--parallel", str(os.cpu_count()), "--target", *targets]
    with exclusively(folder):
        for arguments in (configure, build):
            subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    return folder


@cache
def runtime(library):
    """A sanitizer's runtime has to be preloaded ahead of the shim."""
    return subprocess.check_output(["cc", f"-print-file-name={library}"], text=True).strip()


def sanitized_command(*arguments):
    """Whatever its input, it must end with one of its own statuses and print only JSON lines."""
    done = subprocess.run(
        [variant("address") / "quantsan", *arguments],
        capture_output=True,
        timeout=30,
        env=SANITIZER_OPTIONS,
    )
    message = f"{done.args}: {done.stderr.decode(errors='backslashreplace')}"
    assert done.returncode in (0, 1, 2, 3), message
    assert all("type" in json.loads(line) for line in done.stdout.splitlines()), message
    return done
