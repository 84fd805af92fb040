"""The built-in torch-op rules, and the real ops that each one names."""

from fnmatch import fnmatchcase

from harness import rule_files
from torch_rules import schemas, sglang_schemas


class Rule(rule_files.Rule):
    library, registered = "vLLM and Humming", staticmethod(schemas.registered)

    def ops(self, pattern=None):
        patterns = [pattern] if pattern else self.patterns
        return [
            op for op in self.registered() if any(fnmatchcase("::".join(op), x) for x in patterns)
        ]

    def schemas(self):
        """Each as (namespace, schema), once however many releases have it."""
        return sorted({(op[0], x) for op in self.ops() for x in self.registered()[op].values()})

    def versions(self):
        return sorted({version for op in self.ops() for version in self.registered()[op]})


class SglangRule(Rule):
    """SGLang's DeepGEMM has the op names of vLLM's, with other arguments."""

    library, registered = "SGLang", staticmethod(sglang_schemas.registered)


ALL_RULES = rule_files.read(make=Rule) | rule_files.read("sgl_", make=SglangRule)
# These have tests of their own, since no extension holds their schemas.
ELSEWHERE = rule_files.read("aten") | rule_files.read("collectives")
RULES = {name: rule for name, rule in ALL_RULES.items() if rule.patterns and name not in ELSEWHERE}
