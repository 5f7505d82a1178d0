"""Run commands with one environment's programs first on PATH: a venv of ours, or the user's own, left unchanged."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from orchestrator.envs.environment import AGENT, PYTHON, Invocation
from orchestrator.model.errors import Trouble
from orchestrator.model.probe import Overlap
from orchestrator.system import inherit, process, stand_in
from orchestrator.system.python_libraries import with_libraries


class Prefix:
    def __init__(self, python: Path) -> None:
        self._python, self._root = python, python.parent.parent

    def run(
        self, invocation: Invocation, output: Callable[[bytes], None], stop: process.Stop
    ) -> process.ExitStatus:
        variables = self._variables(invocation)
        self._refuse_outside_tool(invocation.argv[0], variables["PATH"])
        return process.run(
            [*invocation.through, *invocation.argv],
            folder=invocation.folder,
            variables=variables,
            output=output,
            stop=stop,
            scratch=invocation.scratch,
        )

    def enter(self, invocation: Invocation) -> int:
        return subprocess.call(invocation.argv, cwd=invocation.folder, env=self._variables(invocation))

    @cached_property
    def _host_path(self) -> str:
        return inherit.search_path()

    def borrows(self, program: str) -> bool:
        found = shutil.which(program, path=f"{self._root / 'bin'}{os.pathsep}{self._host_path}")
        return found is not None and self._is_foreign(Path(found))

    def _variables(self, invocation: Invocation) -> dict[str, str]:
        given = invocation.variables
        programs = (invocation.programs, self._root / "bin", given.get("PATH") or self._host_path)
        variables = {
            **inherit.inherited(*inherit.TOOLS, *inherit.IDENTITY),
            **with_libraries(given, self._python),
            "PATH": os.pathsep.join(str(folder) for folder in programs if folder),
            "VIRTUAL_ENV": str(self._root),
            PYTHON: str(self._python),
        }
        if AGENT in given:
            # This also gets the agent into any other Python, which then gives itself away.
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, (given[AGENT], given.get("PYTHONPATH"))))
        return variables

    def _refuse_outside_tool(self, name: str, path: str) -> None:
        """Raise Trouble if a program is missing, or would run on a Python outside the environment.

        The system's pytest would test the system's packages, and give the same result for every version.
        """
        program = None if os.sep in name and not name.startswith(os.sep) else shutil.which(name, path=path)
        in_own_venv = not program and re.fullmatch(r"[\w./-]*venv/bin/.+", name)
        if in_own_venv or (os.sep in name and program and self._is_foreign(Path(program))):
            raise Trouble(f"{name} would run outside the environment. Write just `{Path(name).name}`.")
        if os.sep not in name and (not program or self._is_foreign(Path(program))):
            raise Trouble(stand_in.not_installed(name))

    def _is_foreign(self, program: Path) -> bool:
        """Return whether a program is another Python, or a script that names one."""
        if program.is_relative_to(self._root):
            return False
        with program.open("rb") as file:
            first = file.readline(200)
        names_one = first.startswith(b"#!") and b"python" in first
        by_path = first.rstrip().endswith((b" python", b" python3"))
        return (names_one and not by_path) or bool(re.fullmatch(r"python[\d.]*", program.name))


class Existing(Prefix):
    def __init__(self, python: Path, folder: Path) -> None:
        super().__init__(python)
        self.folder = folder
        self.projects: Sequence[Path] = ()

    def owner(self, path: str) -> str | None:
        return None

    def modules(self) -> Mapping[str, set[str]]:
        return {}

    def overlaps(self) -> Sequence[Overlap]:
        return ()

    def uninstalled(self) -> list[str]:
        return []

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        return {}

    def settle(self) -> bool:
        return True

    def _variables(self, invocation: Invocation) -> dict[str, str]:
        return {**super()._variables(invocation), "PYTHONDONTWRITEBYTECODE": "1"}
