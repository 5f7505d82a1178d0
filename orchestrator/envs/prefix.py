"""Run a command with one environment's programs first on PATH."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from orchestrator.envs.environment import Invocation
from orchestrator.model.errors import Trouble
from orchestrator.system import inherit, process


class Prefix:
    def __init__(self, root: Path) -> None:
        self._root = root

    def run(
        self, invocation: Invocation, output: Callable[[bytes], None], stop: process.Stop
    ) -> process.ExitStatus:
        variables = self._variables(invocation)
        self._refuse_outside_tool(invocation.argv[0], variables["PATH"])
        scratch = invocation.scratch
        return process.run(
            invocation.argv,
            folder=scratch / "work",
            variables=variables,
            output=output,
            stop=stop,
            scratch=scratch,
        )

    def enter(self, invocation: Invocation) -> int:
        return subprocess.call(
            invocation.argv, cwd=invocation.scratch / "work", env=self._variables(invocation)
        )

    def _variables(self, invocation: Invocation) -> dict[str, str]:
        given = invocation.variables
        return {
            **inherit.inherited(*inherit.TOOLS, *inherit.IDENTITY),
            **given,
            "PATH": f"{self._root / 'bin'}{os.pathsep}{given.get('PATH') or inherit.search_path()}",
            "VIRTUAL_ENV": str(self._root),
        }

    def _refuse_outside_tool(self, name: str, path: str) -> None:
        """Raise Trouble if a program is missing, or would run on a Python outside the environment.

        The system's pytest would test the system's packages, and give the same result for every version.
        """
        program = None if os.sep in name and not name.startswith(os.sep) else shutil.which(name, path=path)
        if program and not Path(program).is_relative_to(self._root):
            with Path(program).open("rb") as file:
                first = file.readline(200)
            foreign = (
                first.startswith(b"#!")
                and b"python" in first
                and not first.rstrip().endswith((b" python", b" python3"))
            )
            if not foreign and not re.fullmatch(r"python[\d.]*", Path(name).name):
                return
            if os.sep in name:
                raise Trouble(f"{name} would run outside the environment. Write just `{Path(name).name}`.")
        elif program or os.sep in name:
            return
        raise Trouble(
            f"{name} is not in the environment. Add the package that provides it, as in `--with {name}`."
        )
