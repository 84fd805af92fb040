"""Fixtures that run a test on each executor, the quick subset, and the skipping of GPU tests."""

import ctypes
import os
import signal
from functools import cache

import pytest

from harness import quick
from harness.shim import Shim

SKIPPED = 77  # CTest shows this exit status as "Skipped".
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_sessionstart():
    """`nohup` and a script's `&` ignore signals that the tests send. A child inherits an ignored
    signal, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_ignore_collect(collection_path, config):
    """A quick run must not import the other files, which may need PyTorch or upstream wheels."""
    if config.option.markexpr == "quick" and collection_path.match("test_*.py"):
        return quick.topic_of(collection_path) not in quick.TOPICS or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in quick.chosen(items):
        item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU")


def pytest_sessionfinish(session, exitstatus):
    if exitstatus == 0 and session.config.option.markexpr == "gpu" and not has_gpu():
        session.exitstatus = SKIPPED


@pytest.fixture(params=["host", "standin", GPU])
def shim(request, tmp_path):
    return Shim(request.param, tmp_path)


@pytest.fixture(params=["standin", GPU])
def cuda(request, tmp_path):
    return Shim(request.param, tmp_path)


@pytest.fixture
def host(tmp_path):
    return Shim("host", tmp_path)


@pytest.fixture
def standin(tmp_path):
    return Shim("standin", tmp_path)


@pytest.fixture(params=[GPU])
def gpu(tmp_path):
    return Shim("gpu", tmp_path)


@pytest.fixture
def torch_shim(tmp_path):
    return Shim("torch", tmp_path)


@pytest.fixture(
    params=["", *filter(None, os.environ.get("QUANTSAN_TEST_TORCH", "").split(":"))],
    ids=lambda folder: os.path.basename(folder) or "pinned",
)
def any_torch(request, tmp_path):
    """As `torch_shim`, and again with each other PyTorch that the variable names."""
    return Shim("torch", tmp_path, request.param)
