"""One search along one axis: from its ends to an explained finding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from orchestrator.catalog.release import allows
from orchestrator.jobs.bisecting.all_clear import double_check
from orchestrator.jobs.bisecting.changes import changes
from orchestrator.jobs.bisecting.cross import cross
from orchestrator.jobs.bisecting.driver import Driver
from orchestrator.jobs.bisecting.findings import finding_of
from orchestrator.jobs.bisecting.hints import hints
from orchestrator.jobs.bisecting.mixes import Mixes
from orchestrator.jobs.bisecting.way_out import add_way_out
from orchestrator.model.case import Span
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding
from orchestrator.model.machine import Machine
from orchestrator.model.probe import Probe
from orchestrator.runner import preflight
from orchestrator.runner.axes import Axis, axis_for, cleaned_end
from orchestrator.runner.runner import Runner
from orchestrator.search.plan import Conclusion, Policy, Question, Reason
from orchestrator.spec.values import axis_name


@dataclass(frozen=True)
class Search:
    """How to search."""

    as_of: Literal["auto", "today", "era"] | datetime = "auto"
    flaky: bool = False
    scan: bool = False
    fix: bool | None = None
    """Look for the first fixed version too. By default, unless that means large downloads."""
    pre: bool = False
    """Include pre-releases."""
    wheels: Sequence[str] = ()
    """File names to prefer, where a release has several builds."""
    commits: bool = False
    """Go on from the two releases to the commit."""
    repo: str | None = None
    """The address or path of the package's repository. By default, the one that its metadata names."""


@dataclass(frozen=True)
class Bisection:
    """A search that is ready to start."""

    base: Cell
    axis: Axis
    good: int | None
    bad: int
    machine: Machine


def prepare(runner: Runner, machine: Machine, base: Cell, span: Span, search: Search) -> Bisection:
    case, name = base.case, span.axis
    good_text, bad_text = (end and cleaned_end(name, end) for end in (span.good, span.bad))
    ends = [end for end in (good_text, bad_text) if end]
    axis = axis_for(runner, base, name, ends, pre=search.pre)
    in_image = name == "image" or base.values.get("image", ABSENT) != ABSENT
    pinned = (
        preflight.check_requirements(runner, case, [name, *base.values], [base.values.get("cuda", "default")])
        if not in_image
        else []
    )
    for python in ends if name == "python" else filter(None, [None if in_image else case.python]):
        interpreter = preflight.check_python(runner, python)
        if not bad_text and name != "python":
            axis = _installable(axis, interpreter.version, ends)
    good, bad = axis.index(good_text) if good_text else None, axis.index(bad_text or "latest")
    if good == bad:
        raise BadInput(
            f"The good and the bad end are both {name} {axis.values[bad]}. Give two different ones."
        )
    first, last = sorted((bad if good is None else good, bad))
    chosen = not case.python
    if chosen and name != "python" and not in_image:
        between = [axis.releases[value] for value in axis.values[first : last + 1] if value in axis.releases]
        case = replace(
            case,
            python=preflight.choose_python(
                runner, machine, case, [*pinned, *between[:1], *between[-1:]], between
            ),
        )
    on = (
        ""
        if name == "python" or in_image
        else f", on Python {case.python}" + ", which suits their wheels" * chosen
    )
    extent = (
        f"back from {axis.values[bad]}"
        if good is None
        else f"{axis.values[first]} to {axis.values[last]}: {last - first + 1} candidates"
    )
    runner.note(f"Bisecting {name} {extent}{on}.")
    wheels = {axis_name(file.partition("-")[0]): file for file in search.wheels}
    as_of = search.as_of if isinstance(search.as_of, datetime) else None
    return Bisection(replace(base, case=case, as_of=as_of, wheels=wheels), axis, good, bad, machine)


def conduct(runner: Runner, bisection: Bisection, search: Search, slots: int | None = None) -> Finding:
    base, axis = bisection.base, bisection.axis
    question = Question(
        size=len(axis.values),
        good=bisection.good,
        bad=bisection.bad,
        expect=base.case.expect,
        policies=_policies(search, axis),
        flaky=search.flaky,
        scan=search.scan,
        slots=slots or runner.fleet.slots,
    )
    driver = Driver(runner, bisection.machine, base, axis, question)
    conclusion = driver.conclude()
    if conclusion.target and conclusion.target.tests:
        # Only now is it known which tests matter. What has run is stored, so this costs only what is new.
        driver = Driver(runner, bisection.machine, base, axis, question, conclusion.target)
        conclusion = driver.conclude()
    skipped_fix = False
    if conclusion.first_bad is not None and conclusion.first_fixed is None and search.fix is not False:
        later = range(bisection.bad + 1, len(axis.values))
        skipped_fix = (
            bool(later) and not search.fix and (not axis.releases or any(map(driver.is_heavy, later)))
        )
        if later and not skipped_fix:
            runner.note(
                f"{axis.name} {axis.values[conclusion.first_bad]} is bad. Looking for a fix in later versions."
            )
            driver.planner.seek_fix()
            conclusion = driver.conclude()
    finding = finding_of(conclusion, question, base, axis, driver.probes)
    if skipped_fix:
        finding = finding.noted("Later versions were not tried for a fix: --fix does that.")
    if not finding.result.answered:
        finding = finding.noted(
            *hints(base.case, axis.name if axis.releases else None, driver.probes.values())
        )
    return _explained(runner, finding, conclusion, driver, base, bisection.bad)


def _explained(
    runner: Runner, finding: Finding, conclusion: Conclusion, driver: Driver, base: Cell, bad: int
) -> Finding:
    def side(index: int) -> tuple[Cell, Probe]:
        return driver.cell(conclusion.proofs[index]), driver.probes[conclusion.proofs[index]]

    if conclusion.reason == Reason.BAD_END_PASSES:
        return double_check(runner, finding, *side(bad))
    if not conclusion.pair:
        return finding
    passing, failing = map(side, conclusion.pair)
    mixes = Mixes(runner, passing, failing)
    finding = replace(cross(finding, mixes), changes=changes(runner, passing[1], failing[1]))
    ends = [(finding.last_good, conclusion.last_good), (finding.first_fixed, conclusion.first_fixed)]
    cells = {value: side(index)[0] for value, index in ends if value and index is not None}
    return add_way_out(runner, finding, base, cells, mixes)


def _installable(axis: Axis, python: str, ends: list[str]) -> Axis:
    """Without the newest releases that say they need another Python, so that the bad end can run."""
    values = list(axis.values)
    named = {axis.values[axis.index(end)] for end in ends}
    while len(values) > 1 and values[-1] not in named and (release := axis.releases.get(values[-1])):
        if any(allows(file.requires_python, python) for file in release.files):
            break
        values.pop()
    return replace(axis, values=tuple(values))


def _policies(search: Search, axis: Axis) -> tuple[Policy, ...]:
    if search.as_of == "era":
        if not axis.eras:
            raise BadInput(
                f"--as-of era needs release dates, and there are none for {axis.name}. Give a date instead."
            )
        return ("era",)
    return ("today", "era") if search.as_of == "auto" and axis.eras else ("today",)
