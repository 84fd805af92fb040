"""The built-in torch-op rules, and the real ops that each one names."""

from fnmatch import fnmatchcase

from harness import rule_files
from torch_rules.schemas import registered


class Rule(rule_files.Rule):
    def ops(self, pattern=None):
        patterns = [pattern] if pattern else self.patterns
        return [op for op in registered() if any(fnmatchcase("::".join(op), x) for x in patterns)]

    def schemas(self):
        """Each as (namespace, schema), once however many releases have it."""
        return sorted({(op[0], x) for op in self.ops() for x in registered()[op].values()})

    def versions(self):
        return sorted({version for op in self.ops() for version in registered()[op]})


# These have tests of their own, since no extension holds their schemas.
ELSEWHERE = rule_files.read("aten") | rule_files.read("collectives")
RULES = {
    name: rule
    for name, rule in rule_files.read(make=Rule).items()
    if rule.patterns and name not in ELSEWHERE
}
