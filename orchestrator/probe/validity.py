"""Whether a run counts: it must have been in the probe's interpreter, on the lock's files, and reached its subject."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.envs.environment import STRAY_MODULES, Environment, Invocation
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Overlap, Result
from orchestrator.probe import launchers, private_data, stand_ins
from orchestrator.probe.records import ProcessRecord, Records
from orchestrator.probe.workspace import Order
from orchestrator.spec.files import imports_of
from orchestrator.spec.unrun_tests import runner_needed


@dataclass(frozen=True)
class Standing:
    """Whether a run stands as evidence, whatever its outcome."""

    escape: str | None = None
    """If this is set, the run is no evidence, and the sentence says why."""
    unreached: str | None = None
    """If this is set, a pass is no evidence: the script stopped short of its tests or the package under test."""
    unused: str | None = None
    """A warning that a pass may say nothing about the package under test."""
    shadowed: tuple[str, ...] = ()
    """Other files were imported in place of these distributions, though none of them is under test."""
    unimported: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    overlaps: tuple[Overlap, ...] = ()

    def applied_to(self, result: Result) -> Result:
        if self.escape:
            return Result(Outcome.ERROR, reason=self.escape)
        if result.outcome is Outcome.PASS and self.unreached:
            return Result(Outcome.SKIP, reason=self.unreached, idle=True)
        unused = [self.unused] if result.outcome is Outcome.PASS and self.unused else []
        result = replace(result, unimported=self.unimported) if result.outcome is Outcome.FAIL else result
        warnings = (*result.warnings, *self.warnings, *map(str, self.overlaps), *unused)
        return replace(result, shadowed=self.shadowed, overlaps=self.overlaps, warnings=warnings)


def watched_modules(order: Order, modules: Mapping[str, Collection[str]]) -> dict[str, set[str]]:
    """Return the lock's distributions for each top-level module, given each distribution's modules."""
    owners: dict[str, set[str]] = {}
    for dist in order.lock.distributions:
        for module in modules.get(dist.name, ()):
            if module not in STRAY_MODULES or module == dist.name:
                owners.setdefault(module, set()).add(dist.name)
    return owners


def standing_of(
    order: Order,
    environment: Environment,
    invocation: Invocation,
    owners: Mapping[str, set[str]],
    records: Records,
) -> Standing:
    """Weigh a run that has just ended. Its folders must still be there."""
    work = invocation.scratch / "work"
    spoilt = stand_ins.refusal(invocation) or _replaced(order, environment)
    if spoilt := spoilt or private_data.changed_original(order.launch):
        return Standing(escape=spoilt)
    standing = _witnessed(order, owners, records, work)
    folder = invocation.folder
    more = (
        private_data.discarded(order.launch, folder),
        launchers.pipe_warning_in_scripts(order.launch, folder),
    )
    imported = {module for process in records.processes for module in process.imports}
    overlaps = tuple(overlap for overlap in environment.overlaps() if overlap.module in imported)
    return replace(standing, warnings=(*standing.warnings, *filter(None, more)), overlaps=overlaps)


def _replaced(order: Order, environment: Environment) -> str | None:
    """Return a sentence if the command took out a package of the lock. It may install its own project again."""
    for name in environment.uninstalled():
        if (dist := order.lock.get(name)) and (
            name in order.subjects or not (order.subjects or dist.kind == "project")
        ):
            return f"The command has replaced or removed {name} {dist.version}. Leave the installing to firstbad."
    return None


def _witnessed(order: Order, owners: Mapping[str, set[str]], records: Records, work: Path) -> Standing:
    own = [process for process in records.processes if not process.is_foreign]
    subjects = {module for module, names in owners.items() if names.intersection(order.subjects)}
    for process in records.processes:
        if process.is_foreign and _ran_the_case(process, subjects or owners.keys(), work, alone=not own):
            return Standing(escape=_outside(process, work))
    shadows = _shadows(order, owners, own, work)
    given = [
        folder for folder in order.launch.variables.get("PYTHONPATH", "").split(":") if folder.startswith("/")
    ]
    for name, place in shadows.items():
        # A path outside the project is there on purpose, as when a search tries the user's own PYTHONPATH.
        if name in order.subjects and not any(map(place.is_relative_to, given)):
            return Standing(
                escape=f"{_shown(place, work)} was imported in place of the {name} under test. "
                "Run the case from a folder without it, or take it off the path."
            )
    warnings = [
        f"{order.launch.case} imports {_shown(place, work)} in place of the installed {name}, "
        f"so the version of {name} plays no part."
        for name, place in shadows.items()
    ]
    imported = {name for process in own for module in process.imports for name in owners.get(module, ())}
    unimported = sorted(set[str]().union(*owners.values()) - imported) if own else []
    standing = Standing(shadowed=tuple(shadows), unimported=tuple(unimported), warnings=tuple(warnings))
    for script in (Path(process.main) for process in own if not process.ran_tests):
        if script.is_relative_to(work) and (runner := runner_needed(script)):
            name = _shown(script, work)
            reason = f"{name} defines tests and ran none of them. Run it with `python -m {runner} {name}`."
            return replace(standing, unreached=reason)
    if not subjects or any(subjects & process.imports.keys() for process in own):
        return standing
    names = " or ".join(sorted(set(order.subjects) & order.lock.versions.keys()))
    if own and not records.runs and subjects & _imports_in_scripts(order, own, work):
        return replace(
            standing, unreached=f"It ended before it came to import {names}, so it tested nothing."
        )
    if order.is_mix or any(
        re.search(rf"\b{re.escape(name)}\b", " ".join(order.launch.command[:3])) for name in order.subjects
    ):
        return standing  # The package may be a program.
    unused = f"{order.launch.case} passes, but was not seen to import {names}. Check that it tests that."
    return replace(standing, unused=unused)


def _ran_the_case(process: ProcessRecord, modules: Collection[str], work: Path, *, alone: bool) -> bool:
    """Return whether another Python did the case's work, and was not only a tool that the case uses."""
    is_the_cases = alone or Path(process.main).is_relative_to(work)
    return process.ran_tests or (is_the_cases and any(module in modules for module in process.imports))


def _outside(process: ProcessRecord, work: Path) -> str:
    what = "The tests" if process.ran_tests else _shown(Path(process.main), work) if process.main else "It"
    return (
        f"{what} ran on {_shown(Path(process.executable), work)}, which is outside the probe's environment. "
        "Start it with plain `python` or `python -m`, and add what it needs with --with."
    )


def _shadows(
    order: Order, owners: Mapping[str, set[str]], processes: list[ProcessRecord], work: Path
) -> dict[str, Path]:
    """Return what was imported in place of each distribution. The project may stand for its own installed copy."""
    imports = [(module, file) for process in processes for module, file in process.imports.items()]
    used = {name for module, file in imports if not file for name in owners.get(module, ())}
    projects = {
        dist.name for dist in order.lock.distributions if dist.kind == "project" and not dist.filename
    }
    found: dict[str, Path] = {}
    for module, file in imports:
        # Tests make packages of their own in temporary folders.
        if not file or Path(file).is_relative_to(work.with_name("tmp")):
            continue
        for name in owners.get(module, set()) - projects:
            if name not in used or module.lower() == name.replace("-", "_"):
                found.setdefault(name, Path(file).parent if Path(file).stem == "__init__" else Path(file))
    return found


def _imports_in_scripts(order: Order, processes: list[ProcessRecord], work: Path) -> set[str]:
    scripts = {Path(process.main) for process in processes}
    if order.launch.script:
        scripts.add(work / order.launch.folder / order.launch.script)
    return {name for script in scripts if script.is_relative_to(work) for name in imports_of(script)}


def _shown(path: Path, work: Path) -> str:
    if not path.is_relative_to(work):
        return str(path)
    return f"{path.relative_to(work)}/" if path.is_dir() else str(path.relative_to(work))
