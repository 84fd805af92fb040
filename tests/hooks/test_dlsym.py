"""The dlsym hook must answer as glibc does, whoever asks and however the shim was compiled."""

import ctypes
import errno
from ctypes import byref, c_char_p, c_int, c_void_p

import pytest

from harness import BUILD
from harness.kernels import caller
from harness.shim import LIBRARY

RTLD_DEFAULT, RTLD_NEXT = 0, -1

pytestmark = pytest.mark.parametrize(
    "library", [LIBRARY, BUILD / "tests/unoptimised_hooks.so"], ids=["built", "O0"]
)


class Lookup(ctypes.Structure):
    _fields_ = (("found", c_void_p), ("error", c_char_p), ("errno", c_int))


def test_an_extension_gets_the_answers_of_its_own_scope(standin, library):
    """Only the extension's scope holds the driver, and itself."""

    def program(machine):
        answers, driver = {}, machine.driver._handle
        libc = ctypes.CDLL("libc.so.6")
        for handle, label in [
            (RTLD_DEFAULT, "default"),
            (RTLD_NEXT, "next"),
            (driver, "driver"),
            (libc._handle, "libc"),
        ]:
            for name in ("look_up", "cuInit", "cuLaunchKernel", "cuMissing", ""):
                lookup = Lookup()
                caller().look_up(c_void_p(handle), name.encode(), byref(lookup))
                answers[label, name] = bool(lookup.found), lookup.error, lookup.errno
        return answers, libc.dlsym is not None and address(ctypes.CDLL(None).dlsym) != address(
            libc.dlsym
        )

    def address(function):
        return ctypes.cast(function, c_void_p).value

    result = standin.run(program, LD_PRELOAD=str(library))
    answers, is_hooked = result.value
    assert is_hooked
    assert (answers, False) == standin.run(program, preload=False).value
    assert answers["default", "look_up"] == answers["next", "cuInit"] == (True, None, errno.EDOM)
    assert b"cuLaunchKernel" in answers["libc", "cuLaunchKernel"][1]
    assert result.stderr == ""


def test_with_no_driver_the_hooks_do_not_pass_for_one(host, library):
    def program(machine):
        for name in ("cuLaunchKernel", "cuCtxGetCurrent", "cuModuleGetFunction"):
            with pytest.raises(AttributeError, match=f"undefined symbol: {name}"):
                ctypes.CDLL(None)[name]

    result = host.run(program, LD_PRELOAD=str(library))
    assert (result.stderr, result.logs) == ("", [])
