"""This reads the good and the bad environment of a blame, however the user describes them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.investigate.context import Context
from orchestrator.investigate.pinning import frozen
from orchestrator.investigate.rebuild import Reading, available, era, readings
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.model.case import PARAM_PREFIX
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.errors import BadInput, Unmet
from orchestrator.model.lock import unseen
from orchestrator.model.machine import Machine, is_image_file
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version, minor_of, satisfies
from orchestrator.runner import preflight
from orchestrator.runner.origins import as_listed
from orchestrator.runner.runner import Runner
from orchestrator.spec.dates import read_date
from orchestrator.spec.freezes import Freeze, read_freeze
from orchestrator.spec.values import image_value

FEW = 5


@dataclass(frozen=True)
class Side:
    readings: Sequence[Reading]
    """The likeliest comes first."""
    original: Path | str | None = None
    """This is the interpreter or the image, if the environment exists."""
    unavailable: tuple[Remark, ...] = ()
    """These say what could not be rebuilt."""
    remarks: tuple[Remark, ...] = ()
    is_date: bool = False
    may_hide_setuptools: bool = False
    """Before Python 3.12, every venv had it and `pip freeze` left it out."""
    era: datetime | None = None
    """This is when it was installed, as far as that can be told."""

    @property
    def cell(self) -> Cell:
        return self.readings[0].cell

    def pinned(self, values: Mapping[str, str]) -> "Side":
        """Return the side with these axes held at these values."""
        cells = (replace(one.cell, values={**one.cell.values, **values}) for one in self.readings)
        return replace(self, readings=[replace(one, cell=next(cells)) for one in self.readings])

    def assumptions(self, cell: Cell) -> list[Remark]:
        """Return all that was assumed for the reading that has this cell."""
        reading = next(one for one in self.readings if one.cell == cell)
        return [*self.remarks, *filter(None, [reading.assumption])]


def sides(context: Context, base: Cell, good: str, bad: str) -> tuple[Side, Side]:
    runner, machine = context.runner, context.machine
    described = [_describe(runner, machine, base, text) for text in (good, bad)]
    described = [
        _followed(runner, base, side, other)
        for side, other in zip(described, reversed(described), strict=True)
    ]
    freezes = [one if isinstance(one, Freeze) else None for one in described]
    stated = (_installed(runner, machine, text) for one in described if (text := _stated_python(one)))
    python = base.case.python or next(filter(None, stated), None)
    if not python:
        python = _choose_python(runner, machine, base, described)
        context.tell(Remark(Topic.USING_PYTHON, python=python))
    preflight.check_python(runner, python)
    base = replace(base, case=replace(base.case, python=python))
    found = []
    for name, text, one, other in zip(
        ("good", "bad"), (good, bad), described, reversed(freezes), strict=True
    ):
        cell = base.at("env", name)
        if isinstance(one, Freeze):
            side = _rebuilt(runner, machine, cell, one, other)
            image = None if _is_path(text) else image_value(text.removeprefix("image:"))
            found.append(replace(side, original=one.interpreter or image))
        elif isinstance(one, Probe):
            found.append(
                Side([Reading(as_stored(cell, one))], era=(one.lock and one.lock.as_of) or one.started)
            )
        else:
            as_of = one if one < datetime.now(UTC) else None
            found.append(Side([Reading(replace(cell, as_of=as_of))], is_date=True, era=as_of))
    return found[0], found[1]


def with_setuptools(runner: Runner, good: Side, bad: Side) -> tuple[Side, Side] | None:
    """Add setuptools, which the good side turns out to need. Two lists get one version, so it is not blamed."""
    if not (good.is_date or good.may_hide_setuptools):
        return None
    lock = runner.plan(replace(good.cell, frozen=("setuptools",), as_of=good.era)).lock
    if not lock:
        return None
    pin = f"setuptools=={lock.versions['setuptools']}"

    def given(side: Side) -> Side:
        if not (side.is_date or side.may_hide_setuptools):
            return side
        line = "setuptools" if side.is_date else pin
        cells = [
            replace(cell, extra=(*cell.extra, line), frozen=cell.frozen and (*cell.frozen, line))
            for cell in (one.cell for one in side.readings)
        ]
        added = Remark(Topic.SETUPTOOLS_ADDED, line=line, side=side.cell.values["env"])
        return replace(
            side,
            readings=[replace(one, cell=cell) for one, cell in zip(side.readings, cells, strict=True)],
            remarks=(*side.remarks, added),
        )

    return given(good), given(bad)


def _followed(
    runner: Runner, base: Cell, side: Freeze | Probe | datetime, other: object
) -> Freeze | Probe | datetime:
    """Have the job keep to where a side's packages came from."""
    if isinstance(side, Probe) and side.lock:
        runner.origins.learn_lock(side.lock)
    if not isinstance(side, Freeze):
        return side
    known = {
        *filter(None, map(name_of, base.case.requirements)),
        *(other.pins if isinstance(other, Freeze) else ()),
    }
    return runner.origins.learn(side.confirming(known))


def _stated_python(described: Freeze | Probe | datetime) -> str | None:
    if isinstance(described, Freeze):
        return described.python or described.assumed_python
    return described.lock.python if isinstance(described, Probe) and described.lock else None


def _is_path(text: str) -> bool:
    """Return whether a side is a file or folder to read, which an image's file is not."""
    return Path(text).exists() and not is_image_file(text)


def _describe(runner: Runner, machine: Machine, base: Cell, text: str) -> Freeze | Probe | datetime:
    if not text.strip() or "\n" in text or len(text) > 255:
        raise BadInput(
            "Give each environment as a date, a path, an image or an id. Put pasted text in a file."
        )
    if _is_path(text):
        return read_freeze(Path(text), base.case.python if as_version(base.case.python or "") else None)
    if day := read_date(text):
        if not base.case.requirements:
            raise BadInput(
                f"{base.case.name} has no requirements to resolve as of {text}. Give them with --with or -r."
            )
        return day
    if re.fullmatch(r"[0-9a-f]{4,12}", text):
        stored = runner.store.find(text)
        if not isinstance(stored, Probe) or not stored.lock:
            raise BadInput(f"{text} is not a probe that had an environment.")
        return stored
    if ":" in text or is_image_file(text) or re.fullmatch(r"\d\d\.\d\d", text):
        with runner.watching(text) as watch:
            image = image_value(text.removeprefix("image:"))
            try:
                runner.downloads.announce(runner.fleet.missing(machine, unseen(image)), text)
                target = runner.fleet.target(machine, None, image, watch)
            except Unmet as error:
                raise BadInput(str(error)) from None
        assert target.image
        return Freeze(
            "an image", pins=target.image.contents, complete=True, python=target.interpreter.version
        )
    raise BadInput(
        f"There is no file or folder called {text}, and it is not a date such as 2025-06-01, "
        "an image with its tag, or a probe's id."
    )


def _choose_python(
    runner: Runner, machine: Machine, base: Cell, described: list[Freeze | Probe | datetime]
) -> str:
    """Choose a Python that both sides have wheels for. A date rules out the Pythons that came out after it."""
    pins = {pin for one in described if isinstance(one, Freeze) for pin in one.pins.items()}
    listings = dict(
        zip(
            names := sorted({name for name, _ in pins}),
            runner.each(runner.catalog.releases, names),
            strict=True,
        )
    )
    needed = [
        release
        for name, version in pins
        for release in listings[name]
        if release.version == as_version(version)
    ]
    needed += preflight.check_requirements(runner, base.case, names, [base.cuda])
    case = base.case
    if dates := [one for one in described if isinstance(one, datetime)]:
        # Python 3.N has come out in October of 2011 + N since 3.8, and wheels follow within months.
        bounds = ",".join(filter(None, [case.requires_python, f"<3.{min(dates).year - 2011}"]))
        try:
            python = preflight.choose_python(runner, machine, replace(case, requires_python=bounds), needed)
        except BadInput:
            python = preflight.choose_python(runner, machine, case, needed)
    else:
        python = preflight.choose_python(runner, machine, case, needed)
    return python


def _installed(runner: Runner, machine: Machine, python: str) -> str | None:
    """Return that very patch if it is installed, or else its minor version, which uv may fetch."""
    with runner.watching("Python") as watch, suppress(Unmet):
        # Listing every interpreter is slow where they sit behind shims.
        default = runner.fleet.target(machine, None, None, watch).interpreter
        if python in (default.version, default.minor):
            return python
    minor = minor_of(python)
    have = {name for one in runner.fleet.interpreters(machine) for name in (one.version, one.minor)}
    if found := next((name for name in (python, minor) if name in have), None):
        return found
    with runner.watching("Python") as watch, suppress(Unmet):
        return runner.fleet.target(machine, minor, None, watch).interpreter.minor
    return None


def as_stored(cell: Cell, probe: Probe) -> Cell:
    assert probe.lock
    settings = {
        axis: value
        for axis, value in probe.cell.items()
        if axis in ("cuda", "image", *cell.case.params) or axis.startswith(TOOL)
    }
    values = cell.values | settings | ({} if probe.lock.image else {"python": probe.lock.python})
    given = probe.launch.variables if probe.launch else {}
    variables = {name: value for name, value in given.items() if not name.startswith(PARAM_PREFIX)}
    cell = replace(cell, values=values, variables=variables, as_of=probe.lock.as_of)
    return frozen(cell, probe.lock.distributions)


def _rebuilt(runner: Runner, machine: Machine, cell: Cell, freeze: Freeze, other: Freeze | None) -> Side:
    name = cell.values["env"]
    pins, unavailable = available(runner, freeze, other)
    if python := freeze.python and _installed(runner, machine, freeze.python):
        cell = cell.at("python", python)
    elif freeze.python:
        unavailable.append(Remark(Topic.PYTHON_STANDS_IN, python=freeze.python, stand_in=cell.case.python))
    remarks = [Remark(Topic.NOT_UNDERSTOOD, side=name, line=line) for line in freeze.not_understood[:FEW]]
    if (more := len(freeze.not_understood) - FEW) > 0:
        remarks.append(Remark(Topic.MORE_NOT_UNDERSTOOD, side=name, count=more))
    remarks += [Remark(Topic.IN_SIDE, side=name, problem=problem) for problem in unavailable]
    old_python = not satisfies(freeze.python or "", ">=3.12")
    return Side(
        readings(runner, as_listed(cell, freeze), freeze, pins),
        unavailable=tuple(unavailable),
        remarks=tuple(remarks),
        may_hide_setuptools=old_python and not freeze.interpreter and "setuptools" not in pins,
        era=era(runner, pins),
    )
