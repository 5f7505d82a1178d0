"""Programs that would leave the probe's environment are given stand-ins, which come first on its PATH."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from orchestrator.envs.environment import PYTHON, Environment, Invocation
from orchestrator.model.errors import Trouble
from orchestrator.probe.workspace import Order
from orchestrator.system import inherit, stand_in, uv
from orchestrator.system.stand_in import ENVIRONMENT_MAKERS, INSTALLERS, REFUSAL, RUNNERS

_PYTHON_PROGRAMS = (
    *("pytest", "py.test", "nosetests", "nose2", "coverage", "torchrun", "accelerate", "deepspeed"),
    *("jupyter", "ipython", "papermill", "mypy", "sphinx-build", *INSTALLERS),
)
"""The host often has its own copy of these. The agent notices any other, unless that keeps the agent out."""
_PYTHON_SHEBANG = re.compile(rb"#!\s*(?:\S*/env\s+)?\S*python[\d.]*\s*\n")


def with_stand_ins(
    invocation: Invocation, environment: Environment, order: Order, *, interactive: bool = False
) -> Invocation:
    """Return the invocation with its stand-ins in place. Raise Trouble if the command cannot be kept inside."""
    command = " ".join(order.launch.command)
    leaves = re.search(r"\bpython[\d.]* -m (tox|nox)\b(?!.*(?:current-env|no-venv))", command)
    if leaves and leaves[1] not in order.subjects and not interactive:
        raise Trouble(stand_in.makes_environments(leaves[1]))
    _point_scripts_at_python(command, invocation.folder)
    (folder := invocation.scratch / "bin").mkdir()
    script = shutil.copy(stand_in.__file__, folder)
    for name in _names(environment, order, interactive=interactive):
        arguments = shlex.join([str(script), uv.binary(), name])
        (folder / name).write_text(f'#!/bin/sh\nexec "${{{PYTHON}:-python}}" -I -S {arguments} "$@"\n')
        (folder / name).chmod(0o755)
    return replace(invocation, programs=folder)


def refusal(invocation: Invocation) -> str | None:
    """Return why a stand-in refused to run, if one did."""
    file = invocation.scratch / "bin" / REFUSAL
    return file.read_text(errors="replace") if file.exists() else None


def _names(environment: Environment, order: Order, *, interactive: bool) -> set[str]:
    installed = order.lock.versions
    tools = {name for name in RUNNERS if name == "uv" or name not in installed} | set(ENVIRONMENT_MAKERS)
    if order.launch.script and not interactive:
        # A library may look for these, and should not find one that the host lacks.
        path = inherit.search_path()
        tools = {name for name in tools if shutil.which(name, path=path)}
    names = tools | set(filter(environment.borrows, _PYTHON_PROGRAMS))
    if interactive and "pip" not in installed and not order.lock.image:
        names.update(INSTALLERS)
    return names - set(order.subjects)


def _point_scripts_at_python(command: str, work: Path) -> None:
    """Make the command's own scripts start on the probe's Python, in the working copy, whichever one they name."""
    for word in set(re.findall(r"(?<![\w./-])[\w.-]+/[\w./-]+", command)):
        file = work / word
        if len(word) < 256 and file.is_file() and file.resolve().is_relative_to(work):
            with file.open("rb") as opened:
                first = opened.readline(200)
            if file.stat().st_mode & 0o100 and _PYTHON_SHEBANG.fullmatch(first):
                file.chmod(0o755)
                file.write_bytes(b"#!/usr/bin/env python\n" + file.read_bytes()[len(first) :])
