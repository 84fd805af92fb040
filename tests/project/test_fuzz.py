"""Damaged rule files, suppression files, logs and dumps, through a build with ASan and UBSan.

PyTorch's schemas are in unit/test_torch_schema.c, and checkpoints in test_audit_fuzz.py.
"""

import json

import pytest

from harness import ROOT
from harness.dumps import Dump
from harness.mutations import cases, mutate_bytes, mutate_tree, mutate_words
from harness.native import RULES, serve
from harness.variants import runtime, sanitized_command, variant

BUILT_IN = sorted((ROOT / "shim/rules/builtin").glob("*.rules"))
SUPPRESSIONS = "kind=nan role=weight layer=host\nkind=scale-* op=cublas*  # known\nlayer=a.[0-3].*"
VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**62, 2**63 - 1, 1e308, -0.5, "", "\0", "<é", [], [[1]]]
VALUES += [{}, [0, 0], [2**40, 2**40], "finding", "summary", "start", "e2m1", "weight", "128x4"]


def sanitized(folder, **variables):
    return serve(folder, 1, variant("address"), [runtime("libasan.so")], **variables)


def damaged(rng, text, vocabulary, edits):
    for _ in range(rng.randint(1, edits)):
        text = mutate_words(rng, text, vocabulary)
    data = text.encode()
    return mutate_bytes(rng, data, len(data)) if rng.random() < 0.2 else data


def test_rules_that_are_parsed_bound_and_run(tmp_path):
    """The server's own rules meet its calls. The built-in ones, repeated, reach every keyword."""
    own, more, counts = tmp_path / "own.rules", tmp_path / "more.rules", set()
    for rng in cases("rules"):
        text = rng.choice(BUILT_IN).read_text()
        more.write_bytes(damaged(rng, text, text.split(), 15))
        own.write_bytes(damaged(rng, RULES.read_text(), RULES.read_text().split(), 2))
        counts.add(sanitized(tmp_path, QUANTSAN_RULES=f"{own}:{more}").summary["checked"])
    assert len(counts) > 2


def test_suppressions(tmp_path):
    path, counts = tmp_path / "known", set()
    for rng in cases("suppressions"):
        path.write_bytes(damaged(rng, SUPPRESSIONS, [*SUPPRESSIONS.split(), "*", "[", ".."], 4))
        summary = sanitized(tmp_path, QUANTSAN_SUPPRESS=path).summary
        assert summary["errors"] + summary["suppressed"] == 2
        counts.add(summary["suppressed"])
    assert counts >= {0, 1}


def test_logs(tmp_path):
    logs, statuses = tmp_path / "logs", set()
    logs.mkdir()
    seeds = [sanitized(tmp_path, RANK=str(rank), WORLD_SIZE="3").log for rank in range(3)]
    for rng in cases("logs"):
        for rank, log in enumerate(json.loads(json.dumps(seeds))):
            for _ in range(rng.randrange(6)):
                mutate_tree(rng, log, VALUES)
            data = "".join(json.dumps(line) + "\n" for line in log).encode()
            data = mutate_bytes(rng, data, len(data)) if rng.random() < 0.2 else data
            (logs / f"{rank}.jsonl").write_bytes(data)
        files = "--html", tmp_path / "page.html", "--junit", tmp_path / "junit.xml"
        statuses.add(sanitized_command("report", logs, "--json", *files).returncode)
    assert len(statuses) > 1


@pytest.mark.parametrize("sort", ["description", "bytes"])
def test_dumps(tmp_path, sort):
    (tmp_path / "known").write_text("role=weight")
    options = {"QUANTSAN_SUPPRESS": tmp_path / "known", "QUANTSAN_LEVEL": "deep"}
    sanitized(tmp_path, QUANTSAN_DUMP=tmp_path / "dumps", **options)
    (dump,) = map(Dump, (tmp_path / "dumps").iterdir())
    path, statuses = tmp_path / "damaged", set()
    for rng in cases(sort):
        described = json.loads(json.dumps({"call": dump.call, "finding": dump.finding}))
        for _ in range(rng.randint(1, 2) * (sort == "description")):
            mutate_tree(rng, described[rng.choice(["call"] * 3 + ["finding"])], VALUES)
        data = dump.rewritten(path, **described).read_bytes()
        path.write_bytes(mutate_bytes(rng, data, len(data)) if sort == "bytes" else data)
        statuses.add(sanitized_command("explain", "--json", path).returncode)
    assert statuses >= {1, 2}
