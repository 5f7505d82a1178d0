"""Run a probe in one of the user's own environments, without changing it."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.envs.environment import AGENT, Invocation
from orchestrator.envs.prefix import Prefix


class Existing(Prefix):
    def __init__(self, python: Path, folder: Path) -> None:
        super().__init__(python.parent.parent)
        self.folder = folder

    def owner(self, path: str) -> str | None:
        return None

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        return {}

    def settle(self) -> bool:
        return True

    def _variables(self, invocation: Invocation) -> dict[str, str]:
        variables = {**super()._variables(invocation), "PYTHONDONTWRITEBYTECODE": "1"}
        if AGENT in variables:
            folders = filter(None, (variables[AGENT], variables.get("PYTHONPATH")))
            variables["PYTHONPATH"] = os.pathsep.join(folders)
        return variables
