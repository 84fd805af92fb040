"""An engine's server, offline and on loopback, with or without `quantsan run` in front.

Its folder keeps what it printed, quantsan's logs, and the times, tokens and report of each phase.
"""

import fcntl
import importlib.util
import json
import math
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import tomllib
import traceback
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.error import HTTPError

from engine.damage import write_damaged
from harness import ROOT, exclusively
from harness.command import COMMAND, Merged, environment

CACHE = ROOT / ".cache/engine"
MODELS = CACHE / "models"
FP8_CACHE = {"channel", "tensor", "block", "moe-channel", "moe-block", "trained"}
# The size of a small deployment, which keeps the capture of graphs short.
SEQUENCES = 48
START_SECONDS, STEP_SECONDS, STOP_SECONDS = 900, 300, 60
# An engine that is stopped at the deadline has this long to end.
GRACE_SECONDS = 15
DEADLINE = time.monotonic() + float(os.environ.get("QUANTSAN_TEST_SECONDS") or math.inf)
OFFLINE = tomllib.loads((ROOT / "tests/engine/offline.toml").read_text()) | {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "no_proxy": "127.0.0.1,localhost",
    "PYTHONUNBUFFERED": "1",
}


@dataclass(frozen=True)
class Deployment:
    model: str
    flags: tuple = ()
    variables: dict = field(default_factory=dict)
    ranks: int = 1
    cache_tokens: int = 65536
    profiles: bool = False
    # Names of damage.DAMAGES. The engine then loads a copy of the checkpoint that has them.
    damages: tuple = ()

    @property
    def checkpoint(self):
        return checkpoint("channel" if self.model == "lora" else self.model)


class EngineGoneError(Exception):
    """The engine has ended or hangs, so no later phase can run."""


def folder_of(package):
    return os.environ.get(f"QUANTSAN_TEST_{package.upper()}")


def is_installed(package):
    return bool(folder_of(package) or importlib.util.find_spec(package))


def python_path(*folders):
    return os.pathsep.join(map(str, filter(None, [*folders, *sys.path])))


def checkpoint(name):
    """Its folder, made if need be with the Transformers that came with an engine."""
    MODELS.mkdir(parents=True, exist_ok=True)
    with exclusively(CACHE):
        if not any((MODELS / name).glob("*config.json")):
            group = "trained" if name == "trained" else "small"
            path = python_path(folder_of("vllm") or folder_of("sglang"))
            command = [sys.executable, "-m", "engine.checkpoints", group, MODELS]
            subprocess.run(command, env=environment(PYTHONPATH=path), check=True)
    return MODELS / name


def fetch(url, body):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=STEP_SECONDS) as answer:
            return answer.read().decode()
    except HTTPError as error:
        error.add_note(error.read().decode(errors="replace")[:1000])
        raise


class Server:
    """`checks` are the flags of `quantsan run`, or None to run without it. Servers with the same
    `compiled` share a compile cache. Each rank is a node of its own, since neither engine puts two
    ranks of one node on one GPU. A subclass gives each node's command, and speaks the engine's API.
    """

    package = None

    def __init__(self, folder, deployment, checks=None, compiled="shared"):
        self.folder, self.deployment, self.checks = folder, deployment, checks
        self.compiled = CACHE / "compiled" / compiled
        self.logs, self.nodes, self.failures = folder / "log", [], []
        self.is_gone = False
        self.held = ExitStack()
        self.requests = ThreadPoolExecutor(16)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            with suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGKILL)
            node.wait()
        self.requests.shutdown(wait=False, cancel_futures=True)
        self.held.close()
        self.save("failures", self.failures)

    @cached_property
    def served(self):
        """The folder that the engine loads."""
        if not self.deployment.damages:
            return self.deployment.checkpoint
        copy = CACHE / "damaged" / self.folder.name
        return write_damaged(self.deployment.checkpoint, copy, self.deployment.damages)

    def save(self, name, value):
        (self.folder / f"{name}.json").write_text(json.dumps(value))

    def expect(self, claim, holds, found):
        if not holds:
            self.failures.append(f"{self.folder.name}: expected {claim}, but found {found}")

    @contextmanager
    def phase(self, name):
        """Notes a failure in place of raising it, so that later phases still run."""
        start, known = time.time(), len(self.failures)
        try:
            yield
        except EngineGoneError as error:
            tail = "" if self.is_gone else self.last_output()
            self.failures.append(f"{self.folder.name}: {name}: {error}{tail}")
            self.is_gone = True
        except Exception:
            self.failures.append(f"{self.folder.name}: {name}: {traceback.format_exc(-2)}")
        line = {"phase": name, "start": start, "seconds": round(time.time() - start, 1)}
        with (self.folder / "phases.jsonl").open("a") as phases:
            print(json.dumps(line | {"failures": self.failures[known:]}), file=phases)

    def last_output(self):
        outputs = sorted(self.folder.glob("output*"))
        return "".join(f"\n{x}:\n{x.read_text(errors='replace')[-5000:]}" for x in outputs)

    def reserve_port(self):
        """An engine binds its ports minutes after it is given them. So they lie below those that
        the system deals out, and a lock keeps other tests away."""
        (CACHE / "ports").mkdir(parents=True, exist_ok=True)
        for port in range(11000, 12000):
            with suppress(OSError), ExitStack() as attempt:
                lock = attempt.enter_context((CACHE / f"ports/{port}").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
                self.held.push(attempt.pop_all())
                return port
        raise RuntimeError("no port is free")

    def launch(self, rank):
        command = [sys.executable, "-m", *self.command(rank), *self.deployment.flags]
        variables = OFFLINE | {"PYTHONPATH": python_path(folder_of(self.package))}
        variables |= self.variables() | self.deployment.variables
        if self.deployment.ranks > 1:
            # NCCL refuses two ranks on one GPU only if their hosts are the same.
            variables["NCCL_HOSTID"] = f"node{rank}"
        if self.checks is not None:
            share = ["--ranks", 1] if self.deployment.ranks > 1 else []
            run = [COMMAND, "run", "--log", self.logs / f"node{rank}", *share, *self.checks]
            command = [*run, "--", *command]
        command = list(map(str, command))
        with (self.folder / f"output{rank}").open("w") as output:
            print(shlex.join(command), file=output, flush=True)
            return subprocess.Popen(
                command,
                env=environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    def start(self):
        self.must_be_alive()
        self.port, self.meeting_port = self.reserve_port(), self.reserve_port()
        for rank in range(self.deployment.ranks):
            self.nodes.append(self.launch(rank))
        limit = time.monotonic() + START_SECONDS
        while time.monotonic() < limit:
            with suppress(OSError):
                self.ask("/health")
                return
            time.sleep(0.5)
        raise EngineGoneError(f"it did not start in {START_SECONDS} s")

    def must_be_alive(self):
        statuses = [node.poll() for node in self.nodes]
        if any(status is not None for status in statuses):
            raise EngineGoneError(f"the engine ended with {statuses}")
        if time.monotonic() > DEADLINE:
            raise EngineGoneError("QUANTSAN_TEST_SECONDS have passed")
        if self.is_gone:
            raise EngineGoneError("the engine was given up")

    def ask(self, path, body=None):
        """The nodes are watched meanwhile, since one waits for ever if the other has died."""
        self.must_be_alive()
        answer = self.requests.submit(fetch, f"http://127.0.0.1:{self.port}{path}", body)
        while not wait([answer], 0.5).done:
            self.must_be_alive()
        if isinstance(answer.exception(), TimeoutError):
            raise EngineGoneError(f"{path} had no answer in {STEP_SECONDS} s")
        return answer.result()

    def metric(self, name):
        pattern = rf"^{self.package}:{name}(?:{{.*}})? (\S+)"
        return sum(map(float, re.findall(pattern, self.ask("/metrics"), re.M)))

    def quantsan(self, *arguments):
        command = [COMMAND, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=STEP_SECONDS)

    def tell_nodes(self, word):
        return [self.quantsan(word, x).returncode for x in sorted(self.logs.glob("node*"))]

    def report(self, name):
        """The merged report of all nodes so far, which is kept under `name`."""
        is_running = any(node.poll() is None for node in self.nodes)
        if is_running:
            self.tell_nodes("status")
        command = "status" if is_running else "report"
        return self.merged(name, command)

    def compare(self, name):
        """The records so far, held to the checkpoint that has no damage."""
        self.tell_nodes("status")
        return self.merged(name, "compare", self.deployment.checkpoint)

    def merged(self, name, *command):
        process = self.quantsan(*command, "--json", "--run", "all", self.logs)
        (self.folder / f"report-{name}.jsonl").write_text(process.stdout)
        if not process.stdout:
            raise RuntimeError(process.stderr)
        return Merged(process)

    def ask_to_stop(self):
        """As a service manager does."""
        for node in self.nodes:
            node.terminate()

    def stop(self):
        """Returns each node's exit status, or None for one that did not end in time."""
        limit = min(time.monotonic() + STOP_SECONDS, DEADLINE + GRACE_SECONDS)
        try:
            self.must_be_alive()
            self.ask_to_stop()
        except EngineGoneError:
            Server.ask_to_stop(self)
        while time.monotonic() < limit and any(node.poll() is None for node in self.nodes):
            time.sleep(0.1)
        statuses = [node.poll() for node in self.nodes]
        self.save("statuses", statuses)
        return statuses
