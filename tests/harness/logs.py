"""Logs written as docs/log.md describes them, for jobs that no test could run."""

import json


def layer(number):
    return f"model.layers.{number}.mlp.down_proj"


def finding(number, role="input", run=4, **fields):
    """NaN in a layer. Its site is one above its number, so that the two cannot be confused."""
    return {
        "type": "finding",
        "severity": "error",
        "kind": "nan",
        "op": "gemm",
        "role": role,
        "operand": role[0],
        "format": "e4m3",
        "shape": [4, 32],
        "zone": "live",
        "count": 1,
        "first": [1, 2],
        "site": number + 1,
        "run": run,
        "in_graph": False,
        "verdict": "created" if role == "output" else "arrived",
    } | fields


def consequence(number, follows, run=4):
    line = finding(number, run=run, type="consequence", follows=follows + 1)
    del line["severity"]
    return line


def measure(number, role, **values):
    return {
        "type": "measure",
        "site": number + 1,
        "op": "gemm",
        "role": role,
        "operand": "s",
    } | values


def summary(**fields):
    checked = fields.get("checked", 10)
    ops = [{"op": "gemm", "kind": "gemm", "checked": checked, "unchecked": 0, "reasons": {}}]
    return {
        "type": "summary",
        "checked": checked,
        "unchecked": 0,
        "armed": True,
        "never_armed": False,
        "final": True,
        "never_checked": ["attention"],
        "ops": ops,
    } | fields


def write_log(folder, rank, *lines, layers=range(8), name=layer, last=None, **start):
    """The names come after the findings, as late names do."""
    start = {"type": "start", "schema": 1, "host": "node-a.invalid", "pid": 9000 - rank} | start
    sites = [
        {"type": "site", "site": number + 1, "op": "gemm", "position": 100 * (place + 1)}
        for place, number in enumerate(layers)
    ]
    names = [{"type": "name", "site": number + 1, "layer": name(number)} for number in layers]
    log = [start | {"rank": rank}, *sites, *lines, *names, last or summary()]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"quantsan-{start['host']}-{start['pid']}.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in log))
    return path
