"""The built-in torch-op rules, and the real ops that each one names."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from harness import ROOT
from torch_rules.schemas import registered

ROLE = re.compile(r"(input|weight|output)(_scale)?|[qkv]_scale|cache")


@dataclass
class Rule:
    patterns: list = field(default_factory=list)  # NAMESPACE::NAME
    named: list = field(default_factory=list)
    checked: dict = field(default_factory=dict)  # the targets of its operand lines, in order

    def ops(self, pattern=None):
        patterns = [pattern] if pattern else self.patterns
        return [op for op in registered() if any(fnmatchcase("::".join(op), x) for x in patterns)]

    def schemas(self):
        """Each as (namespace, schema), once however many releases have it."""
        return sorted({(op[0], x) for op in self.ops() for x in registered()[op].values()})

    def versions(self):
        return sorted({version for op in self.ops() for version in registered()[op]})


def read():
    rules = {}
    for path in sorted((ROOT / "shim/rules/builtin").glob("*.rules")):
        text = re.sub(r"#.*", "", path.read_text()).replace("\\\n", "")
        for keyword, *words in filter(None, map(str.split, text.splitlines())):
            if keyword == "rule":
                name, rule = words[0], Rule()
            elif keyword == "torch-op":
                rules[name] = rule
                rule.patterns.append("::".join(words))
            elif keyword == "named":
                rule.named = [re.split("[:?]", word)[0] for word in words]
            elif ROLE.fullmatch(keyword):
                rule.checked[words[0]] = None
    return rules


RULES = read()
