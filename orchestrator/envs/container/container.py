"""Run a probe's commands in containers, through the same interface as a venv."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.envs.container import running
from orchestrator.envs.container.engine import Command, ImagePython
from orchestrator.envs.environment import Invocation, top_level_modules
from orchestrator.system import inherit
from orchestrator.system.process import ExitStatus, Stop
from orchestrator.system.watch import Watch


@dataclass(frozen=True)
class Container:
    """Run each command in a new container of one image."""

    folder: Path
    start: ImagePython
    programs: Path
    paths: Mapping[str, Sequence[str]]
    watch: Watch

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> ExitStatus:
        return running.run(
            self.start, self._command(invocation), lambda _, chunk: output(chunk), stop, self.watch
        )

    def enter(self, invocation: Invocation) -> int:
        def show(stream: int, chunk: bytes) -> None:
            while chunk:
                chunk = chunk[os.write(stream, chunk) :]

        ended = running.enter(self.start, self._command(invocation), show)
        return -ended.signal if ended.signal else ended.code or 0

    def owner(self, path: str) -> str | None:
        parts = path.split("/")
        wanted = {parts[0], "/".join(parts[:2])}
        return next((name for name, paths in reversed(list(self.paths.items())) if wanted & set(paths)), None)

    def modules(self) -> Mapping[str, set[str]]:
        return {name: top_level_modules(paths) for name, paths in self.paths.items()}

    def borrows(self, program: str) -> bool:
        return False

    def uninstalled(self) -> list[str]:
        """Return nothing, because a probe's edits are gone with its container."""
        return []

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        return running.ask(self.start, patterns, self.watch) if patterns else {}

    def settle(self) -> bool:
        """Return True, because a probe's edits are discarded with its container."""
        return True

    def _command(self, invocation: Invocation) -> Command:
        # The image does not know our user, and torch.compile asks for a name.
        names = {"USER": "firstbad", **inherit.inherited(*inherit.IDENTITY, "TZ")}
        scratch = invocation.scratch
        return Command(
            [*invocation.through, *invocation.argv],
            scratch / "work",
            scratch,
            {**names, **invocation.variables},
            read=invocation.outside,
            write=[self.folder, *filter(Path.is_dir, invocation.shared)],
            programs=list(filter(None, [invocation.programs, self.programs])),
            gpus=invocation.gpus,
            network=True,
            is_probe=True,
        )
