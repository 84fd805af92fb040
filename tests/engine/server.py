"""`vllm serve`, offline and on loopback, with or without `quantsan run` in front."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import tomllib
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import ROOT
from harness.command import COMMAND, environment

START_SECONDS, STEP_SECONDS = 900, 300
OFFLINE = tomllib.loads((ROOT / "tests/engine/offline.toml").read_text()) | {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Serves /pause, /sleep and /collective_rpc.
    "VLLM_SERVER_DEV_MODE": "1",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """`checks` are the flags of `quantsan run`, or None to run without it."""

    def __init__(self, folder, arguments, checks=None, **variables):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.logs, self.output = free_port(), folder / "log", folder / "output"
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", *arguments]
        command += ["--host", "127.0.0.1", "--port", str(self.port)]
        if checks is not None:
            command = [COMMAND, "run", "--log", self.logs, *checks, "--", *command]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command,
                env=environment(**OFFLINE | variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def ask(self, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=STEP_SECONDS) as answer:
            return answer.read().decode()

    def wait_until_ready(self):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.ask("/health")
                return
            time.sleep(0.2)
        raise RuntimeError(f"vLLM did not start:\n{self.output.read_text()[-12000:]}")

    def complete(self, prompts, length):
        request = {"prompt": prompts, "max_tokens": length, "temperature": 0, "ignore_eos": True}
        answer = json.loads(self.ask("/v1/completions", request | {"return_token_ids": True}))
        return [choice["token_ids"] for choice in answer["choices"]]

    def complete_in_order(self, requests):
        """Kernels go by the batch's size, so tokens repeat only if the batches do. The engine is
        therefore held until all (prompts, length) pairs have reached it, one after another."""
        self.ask("/pause?mode=keep&clear_cache=false", {})
        with ThreadPoolExecutor(len(requests)) as pool:
            answers = []
            for prompts, length in requests:
                answers.append(pool.submit(self.complete, prompts, length))
                time.sleep(1)
            self.ask("/resume", {})
            return [tokens for answer in answers for tokens in answer.result()]

    def metric(self, name):
        return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)", self.ask("/metrics"), re.M)))

    def call_worker(self, method, *arguments):
        self.ask("/collective_rpc", {"method": method, "args": list(map(str, arguments))})

    def stop(self):
        """As a service manager does. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(STEP_SECONDS)
