"""This turns what the user typed into a bisection that is ready to start: its candidates, ends and Python."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Literal

from orchestrator.catalog.clone import Clone
from orchestrator.catalog.release import allows
from orchestrator.investigate.context import Context
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.model.case import Span
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.errors import BadInput
from orchestrator.runner import preflight
from orchestrator.runner.axes import Axis, axis_for, cleaned_end
from orchestrator.search.plan import Ask, Policy
from orchestrator.spec.dates import read_date
from orchestrator.spec.values import axis_name


@dataclass(frozen=True)
class Search:
    """These options say how to search."""

    as_of: Literal["auto", "today", "era"] | datetime | date | str = "auto"
    """A date may be text, as on the command line. It is turned into a `datetime`, in UTC if it has no zone."""
    flaky: bool = False
    scan: bool = False
    fix: bool | None = None
    """Look for the first fixed version too. By default that is done unless it means large downloads."""
    pre: bool = False
    """Include pre-releases."""
    wheels: Sequence[str] = ()
    """Prefer these file names, where a release has several builds."""
    commits: bool = False
    """Go on from the two releases to the commit."""
    repo: str | None = None
    """This is the address or path of the package's repository. By default its metadata names one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "as_of", read_as_of(self.as_of, "as_of"))

    @property
    def cut_off(self) -> datetime | None:
        return self.as_of if isinstance(self.as_of, datetime) else None

    def policies(self, axis: Axis) -> tuple[Policy, ...]:
        if self.as_of == "era":
            if not axis.eras:
                raise BadInput(
                    f"--as-of era needs release dates, and there are none for {axis.name}. Give a date instead."
                )
            return ("era",)
        return ("today", "era") if self.as_of == "auto" and axis.eras else ("today",)


def read_as_of(given: object, option: str) -> datetime | str:
    if isinstance(given, datetime):
        return given if given.tzinfo else given.replace(tzinfo=UTC)
    text = str(given).strip()
    found = text.lower() if text.lower() in ("auto", "today", "era") else read_date(text)
    if found is None:
        raise BadInput(f"{option}: {given!r} is not auto, today, era, or a date such as 2025-06-01.")
    return found


@dataclass(frozen=True)
class Bisection:
    """A bisection has candidates along one axis, and the indices of its ends among them."""

    base: Cell
    axis: Axis
    good: int | None
    bad: int
    clone: Clone | None = None
    """If the candidates are commits, their source is here."""

    def cell(self, ask: Ask) -> Cell:
        return self.axis.cell(self.base, ask.index, era=ask.policy == "era")


def prepare(context: Context, base: Cell, span: Span, search: Search) -> Bisection:
    runner, case, name = context.runner, base.case, span.axis
    good_text, bad_text = (end and cleaned_end(name, end) for end in (span.good, span.bad))
    ends = [end for end in (good_text, bad_text) if end]
    axis = axis_for(runner, base, name, ends, pre=search.pre)
    in_image = name == "image" or base.values.get("image", ABSENT) != ABSENT
    pinned = [] if in_image else preflight.check_requirements(runner, case, [name, *base.values], [base.cuda])
    for python in ends if name == "python" else filter(None, [None if in_image else case.python]):
        interpreter = preflight.check_python(runner, python)
        if not bad_text and name != "python":
            axis = installable(axis, interpreter.version, ends)
    good, bad = axis.index(good_text) if good_text else None, axis.index(bad_text or "latest")
    if good == bad:
        raise BadInput(
            f"The good and the bad end are both {name} {axis.values[bad]}. Give two different ones."
        )
    first, last = sorted((bad if good is None else good, bad))
    values = axis.values[first : last + 1]
    on = None
    if name != "python" and not in_image:
        on = Remark(Topic.ON_PYTHON, python=case.python)
        if not case.python:
            between = [axis.releases[value] for value in values if value in axis.releases]
            needed = [*pinned, *between[:1], *between[-1:]]
            case = replace(
                case, python=preflight.choose_python(runner, context.machine, case, needed, between)
            )
            on = Remark(Topic.ON_CHOSEN_PYTHON, python=case.python)
    topic = Topic.BISECTING_BACK if good is None else Topic.BISECTING
    context.tell(Remark(topic, name=name, first=values[0], last=values[-1], count=len(values), on=on))
    wheels = {axis_name(file.partition("-")[0]): file for file in search.wheels}
    return Bisection(replace(base, case=case, as_of=search.cut_off, wheels=wheels), axis, good, bad)


def installable(axis: Axis, python: str, ends: Sequence[str] = ()) -> Axis:
    """Drop the newest releases that say they need another Python, so that the bad end can run."""
    values = list(axis.values)
    named = {axis.values[axis.index(end)] for end in ends}
    while len(values) > 1 and values[-1] not in named and (release := axis.releases.get(values[-1])):
        if any(allows(file.requires_python, python) for file in release.files):
            break
        values.pop()
    return replace(axis, values=tuple(values))
