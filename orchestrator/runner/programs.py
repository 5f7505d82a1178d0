"""Tell a program that a release has removed, which is that release's failure, from one that the host lacks."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

from packaging.utils import canonicalize_name

from orchestrator.catalog.release import File
from orchestrator.catalog.release_files import in_wheel, programs_in
from orchestrator.catalog.releases import Catalog
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.model.requirement import name_of
from orchestrator.model.signature import Signature, of_tests
from orchestrator.model.versions import as_version
from orchestrator.probe.logs.trouble import NO_COMMAND, missing_program
from orchestrator.runner.placing import REFUSALS, Plan

MOST_ENDS = 3
MOST_PACKAGES = 4
"""The earlier releases of this many packages are looked into."""


def with_removed_programs(result: Result, provider: Callable[[str], str | None]) -> Result:
    """Turn an error into a failure if all that the run lacked were programs that `provider` names a package for."""
    checks = result.checks
    programs = {missing_program(why) for why in (result.reason, *checks.troubled.values())}
    owners = {program: provider(program) for program in programs if program}
    if None in programs or not all(owners.values()):
        return result
    text = f"{missing_program(result.reason)}{NO_COMMAND}"
    warnings = (
        f"The program {program} comes with {owner} in other environments, so lacking it counts as a failure."
        for program, owner in sorted(owners.items())
    )
    return replace(
        result,
        outcome=Outcome.FAIL,
        signature=of_tests(checks.failed) if checks.troubled else Signature("text", text, text),
        reason="",
        checks=replace(checks, troubled={}),
        warnings=(*result.warnings, *warnings),
    )


class Providers:
    """The packages that have a program at an end of the job's search, or that had it in an earlier release."""

    def __init__(self, catalog: Catalog, records: Callable[[Cell], dict[str, str]]) -> None:
        """`records` gives the RECORD files of a cell's environment, by path."""
        self.ends: dict[Cell, None] = {}
        """Those that a search has asked for, in order."""
        self._catalog, self._records = catalog, records
        self._installed, self._in_wheel = cache(self._read_installed), cache(self._read_wheel)
        self._known: dict[str, str] = {}

    def of(self, plan: Plan, program: str) -> str | None:
        for end in list(self.ends)[-MOST_ENDS:]:
            with suppress(*REFUSALS):
                self._known |= self._installed(end)
        return self._known.get(program) or self._in_earlier_release(plan, program)

    def _in_earlier_release(self, plan: Plan, program: str) -> str | None:
        """Go back from each likely package's release by ever longer steps."""
        assert plan.lock
        for name in list(dict.fromkeys(_likely(program, plan, plan.lock)))[:MOST_PACKAGES]:
            version = as_version(plan.lock.versions[name])
            with suppress(BadInput, Trouble):
                wheels = [
                    wheel
                    for release in reversed(self._catalog.releases(name))
                    if version and release.version < version and not release.version.is_prerelease
                    for wheel in [file for file in release.files if file.is_wheel][:1]
                ]
                steps = [2**power - 1 for power in range(len(wheels).bit_length())]
                if any(
                    program in self._in_wheel(wheel)
                    for wheel in [*(wheels[at] for at in steps), *wheels[-1:]]
                ):
                    return name
        return None

    def _read_installed(self, end: Cell) -> dict[str, str]:
        return {
            program: canonicalize_name(path.partition("-")[0])
            for path, text in self._records(end).items()
            for program in programs_in(line.partition(",")[0] for line in text.splitlines())
        }

    def _read_wheel(self, wheel: File) -> set[str]:
        return in_wheel(self._catalog.pages, wheel).programs()


def _likely(program: str, plan: Plan, lock: Lock) -> Iterator[str]:
    """Yield the packages with a name like the program's, those under test, and those that the case requires."""
    words = set(re.split(r"[-_.]", program.lower()))
    alike: Iterable[str | None] = (name for name in lock.versions if name.partition("-")[0] in words)
    for name in (*alike, *plan.cell.subjects, *map(name_of, plan.cell.case.requirements)):
        if name and lock.get(name):
            yield name
