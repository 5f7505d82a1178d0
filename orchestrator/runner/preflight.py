"""Check the user's input and choose a Python, before anything is downloaded."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.catalog import interpreters, torch_index
from orchestrator.catalog.release import Release, allows
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Unmet
from orchestrator.model.machine import Interpreter, Machine
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.runner.axes import package_axis
from orchestrator.runner.runner import Runner
from orchestrator.spec.pyproject import Project


def check_python(runner: Runner, wanted: str) -> Interpreter:
    problem = None
    for machine in runner.fleet.machines():
        with runner.watching("Python") as watch:
            try:
                return runner.fleet.target(machine, wanted, None, watch).interpreter
            except Unmet as error:
                problem = error
    raise BadInput(str(problem))


def check_requirements(
    runner: Runner, case: Case, overridden: Iterable[str], cuda: Sequence[str]
) -> list[Release]:
    """Refuse a package or a pinned version that does not exist. Return the releases that are pinned."""
    skipped = set(overridden)
    for line in filter(os.path.isabs, set(case.requirements) - {case.implied_project}):
        if (own := Project.at(Path(split_extras(line)[0])).name) in skipped:
            raise BadInput(
                f"{line} is {own} itself, so other versions of {own} cannot be installed beside it. "
                "Leave it out to test releases; `bisect --repo .` searches its commits."
            )

    sources = [
        source for source in runner.recipes.uv_settings(Cell(case, {})).sources if source.kind != "index"
    ]
    for source in sources:
        if source.kind == "path" and source.name in skipped and source.holds():
            raise BadInput(
                f"The project takes {source.name} from {source.address}, so it has no releases to try. "
                "The index's package of that name may be a stranger's."
            )
    skipped |= {
        source.name
        for source in (*sources, *runner.recipes.recipe(Cell(case, {})).sources)
        if source.kind != "index"
    }

    def check(line: str) -> Release | None:
        wanted = Requirement(line)
        if wanted.url or wanted.marker or wanted.name in skipped:
            return None
        pins = [
            specifier.version
            for specifier in wanted.specifier
            if specifier.operator == "==" and "*" not in specifier.version
        ]
        if wanted.name in torch_index.CORE and any("+" in pin or ".dev" in pin for pin in pins):
            return None
        try:
            axis = package_axis(runner, wanted.name, cuda, pre=True, keep=pins)
            local = pins and any(release.version.local for release in axis.releases.values())
            return axis.releases[axis.values[axis.index(pins[0])]] if pins and not local else None
        except BadInput as error:
            if case.project and line in case.project.guessed:
                return None  # The case may well do without it.
            raise BadInput(f"{case.name} requires {line}: {error}") from None

    return list(filter(None, runner.each(check, [line for line in case.requirements if name_of(line)])))


def choose_python(
    runner: Runner, machine: Machine, case: Case, needed: Sequence[Release], wished: Sequence[Release] = ()
) -> str:
    """Choose the Python on which most `needed` releases have wheels. The `wished` releases break ties."""

    def costs(interpreter: Interpreter) -> tuple[int, ...]:
        return tuple(
            sum(_install_cost(release, interpreter, machine) for release in releases)
            for releases in (needed, wished)
        )

    def allowed(interpreter: Interpreter) -> bool:
        return allows(case.requires_python, interpreter.version)

    with runner.watching("Python") as watch, suppress(Unmet):
        default = runner.fleet.target(machine, None, None, watch).interpreter
        if allowed(default) and not any(costs(default)):
            return default.minor
    available = runner.fleet.interpreters(machine)
    if not any(map(allowed, available)):
        if fetched := _fetch_python(runner, machine, case.requires_python):
            return fetched
        found = ", ".join(dict.fromkeys(interpreter.minor for interpreter in available))
        raise BadInput(
            f"{case.name} needs Python {case.requires_python}, and only {found} were found. "
            "Install one, for example with `uv python install`."
        )
    best = min(filter(allowed, available), key=costs)
    return best.minor if interpreters.choose(best.minor, available) == best else best.version


def _fetch_python(runner: Runner, machine: Machine, requires: str | None) -> str | None:
    """Have the host fetch the allowed minor version that is nearest to our own. Return it if that works."""
    minors = sorted(
        range(interpreters.OLDEST.minor, 30), key=lambda minor: abs(minor - sys.version_info.minor)
    )
    for wanted in (f"3.{minor}" for minor in minors if allows(requires, f"3.{minor}.99")):
        with runner.watching("Python") as watch, suppress(Unmet):
            return runner.fleet.target(machine, wanted, None, watch).interpreter.minor
        break
    return None


def _install_cost(release: Release, interpreter: Interpreter, machine: Machine) -> int:
    """Return 0 if the release installs as well here as anywhere, 1 if it needs a build, and 2 if it cannot install."""
    usable = [file for file in release.files if allows(file.requires_python, interpreter.version)]
    if release.wheels(interpreter.version, machine.platforms):
        return 0
    if all(file.is_wheel for file in usable):
        return 2
    return int(any(file.is_wheel for file in release.files))
