"""The rules for the engines' collectives: under their real schemas, between two real processes."""

import ast
import json
import subprocess
import sys

import torch

from harness import ROOT, rule_files, upstream
from harness.command import environment, merged
from harness.shim import LIBRARY

SOURCES = {
    "vllm": "vllm/distributed/parallel_state.py",
    "sglang": "sglang/srt/distributed/parallel_state.py",
}


def schema_of(function):
    """As the engine infers it. SGLang's decorator says which arguments are written."""
    settings = [x for call in function.decorator_list for x in getattr(call, "keywords", [])]
    written = [y.value for x in settings if x.arg == "mutates_args" for y in x.value.elts]
    scope = {"torch": torch}
    exec(f"def op({ast.unparse(function.args)}) -> {ast.unparse(function.returns)}: pass", scope)
    return function.name + torch.library.infer_schema(scope["op"], mutates_args=written)


def schemas(pattern):
    package, name = pattern.split("::")
    return {
        schema_of(node)
        for version in upstream.versions(package)
        for node in upstream.syntax(package, version, SOURCES[package]).body
        if getattr(node, "name", None) == name
    }


def test_nan_from_one_rank_is_one_error_on_that_rank_and_the_twin_is_silent(tmp_path):
    ops = {x: name for name, rule in rule_files.read("collectives").items() for x in rule.patterns}
    assert all(map(schemas, ops))
    cases = [
        (op, schema, is_faulty) for op in ops for schema in schemas(op) for is_faulty in (0, 1)
    ]
    arguments = [
        (f"{tmp_path}/store{i}", op.split("::")[0], *rest) for i, (op, *rest) in enumerate(cases)
    ]
    rules = (ROOT / "shim/rules/builtin/aten.rules").read_text()
    (tmp_path / "rules").write_text(rules.replace("skip if mat2.gpu=false", ""))
    variables = {"QUANTSAN_LOG": tmp_path / "log", "QUANTSAN_RULES": tmp_path / "rules"}
    variables |= {"LD_PRELOAD": LIBRARY, "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "harness.collectives", json.dumps(arguments)]
    ranks = [
        subprocess.Popen(
            command, env=environment(RANK=rank, **variables), stdout=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    children = [rank.communicate(timeout=120)[0].split() for rank in ranks]

    for i, ((op, _, is_faulty), *pids) in enumerate(zip(cases, *children, strict=True)):
        (folder := tmp_path / str(i)).mkdir()
        for log in (log for pid in pids for log in tmp_path.glob(f"log/*-{pid}.jsonl")):
            log.rename(folder / log.name)
        report = merged(folder)
        assert (report.returncode, report.problems) == (is_faulty, ""), op
        assert {x["op"] for x in report.summary["ops"] if x["checked"]} == {"aten_mm", ops[op]}
        found = [(x["op"], x["role"], x["ranks"]) for x in report.findings]
        assert found == [("aten_mm", "weight", [1])] * is_faulty, op
        assert any(0 in x["ranks"] for x in report.consequences) == is_faulty, op
