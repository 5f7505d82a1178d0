"""Run a probe in one of the user's own environments, without changing it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.envs.environment import Invocation
from orchestrator.envs.prefix import Prefix


class Existing(Prefix):
    def __init__(self, python: Path, folder: Path) -> None:
        super().__init__(python)
        self.folder = folder

    def owner(self, path: str) -> str | None:
        return None

    def modules(self) -> Mapping[str, set[str]]:
        return {}

    def uninstalled(self) -> list[str]:
        return []

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        return {}

    def settle(self) -> bool:
        return True

    def _variables(self, invocation: Invocation) -> dict[str, str]:
        return {**super()._variables(invocation), "PYTHONDONTWRITEBYTECODE": "1"}
