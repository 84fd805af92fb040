"""One function of one module of one release."""

from dataclasses import dataclass


@dataclass
class EntryPoint:
    rule: str
    module: str
    function: str
    version: str
    parameters: list  # as the release's source declares them
    modes: dict  # by name, the arguments that matter in it
    export: str  # as its library's `exports` lists it
    is_runner: bool = False

    def __str__(self):
        return f"{self.rule}-{self.version}-{self.module[:20]}-{self.function}"
