"""From a date, a freeze, an environment, an image or a probe to the cells that it may stand for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Self

from packaging.version import Version

from orchestrator.catalog.axis import ERA
from orchestrator.catalog.release import Release, allows
from orchestrator.model.case import PARAM_PREFIX, Case
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.events import Note
from orchestrator.model.lock import Lock
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import merged, name_of
from orchestrator.model.trial import Planning
from orchestrator.model.versions import as_version, minor_of, satisfies
from orchestrator.questions.core.cells import frozen, releases_in
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.ends import with_python
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.questions.sides.side import ImageName, Revision, Side
from orchestrator.spec.freezes.freeze import FROZEN, TYPED, Asked, Freeze, as_listed
from orchestrator.spec.freezes.reading import read_freeze

FEW = 5
SHORT = 30
"""So few pins may have been typed by hand, though they are sorted as a tool would."""
AGES = tuple(timedelta(days) for days in (60, 240, 730))
"""An environment that worked on a day may have been installed this long before."""

Described = Freeze | Probe | datetime


@dataclass(frozen=True)
class Reading:
    """One way to understand a side."""

    cell: Cell
    assumption: Note | None = None
    has_yanked: bool = False
    """Whether it takes releases that have been yanked since."""


@dataclass(frozen=True)
class Rebuilt:
    """A side that is ready to run."""

    readings: Sequence[Reading]
    """The likeliest first."""
    original: Path | str | None = None
    """The interpreter or the image, if the environment exists."""
    unavailable: tuple[Note, ...] = ()
    """What could not be rebuilt."""
    notes: tuple[Note, ...] = ()
    is_date: bool = False
    may_hide_setuptools: bool = False
    """Before Python 3.12, every venv had it and `pip freeze` left it out."""
    era: datetime | None = None
    """When it was installed, as far as that can be told."""
    later_pythons: Callable[[], list[str]] | None = None
    """Lists the newer Pythons that a date could have had, oldest first. None if the user has chosen the Python."""

    @classmethod
    def of(cls, cell: Cell, *notes: Note, era: datetime | None = None) -> Self:
        return cls([Reading(cell)], notes=notes, era=era)

    @property
    def cell(self) -> Cell:
        return self.readings[0].cell

    def with_cells(self, change: Callable[[Cell], Cell]) -> Self:
        return replace(
            self, readings=[replace(reading, cell=change(reading.cell)) for reading in self.readings]
        )

    def pinned(self, values: Mapping[str, str]) -> Self:
        """Return the side with these axes held at these values."""
        return self.with_cells(lambda cell: replace(cell, values={**cell.values, **values}))

    def assumptions(self, cell: Cell) -> list[Note]:
        """Return all that was assumed for the reading that has this cell."""
        reading = next(reading for reading in self.readings if reading.cell == cell)
        return [*self.notes, *filter(None, [reading.assumption])]


Between = Callable[[Context, Rebuilt, Rebuilt], Planning[Investigation]]
"""A question about two environments."""


def rebuild(context: Context, base: Cell, good: Side, bad: Side) -> tuple[Rebuilt, Rebuilt]:
    """Rebuild two sides, neither of which is a revision, on a Python that suits both."""
    lab, base = context.lab, _needing_typed(base, good, bad)
    described = [_describe(lab, base, side) for side in (good, bad)]
    described = [_followed(lab, base, side, other) for side, other in (described, described[::-1])]
    freezes = [found if isinstance(found, Freeze) else None for found in described]
    stated = (installed_python(lab, text) for found in described if (text := _stated_python(found)))
    python = base.case.python or next(filter(None, stated), None)
    if not python:
        python = _choose_python(lab, base, described)
        context.tell(Message.USING_PYTHON(python=python))
    is_free = not base.case.python and base.image is None
    base = with_python(lab, replace(base, case=replace(base.case, python=python)), ())

    def rebuilt(name: str, side: Side, found: Described, other: Freeze | None) -> Rebuilt:
        cell = base.at("env", name)
        if isinstance(found, Freeze):
            image = side.value.reference if isinstance(side.value, ImageName) else None
            return replace(_from_freeze(lab, cell, found, other), original=found.interpreter or image)
        if isinstance(found, Probe):
            return Rebuilt.of(as_stored(cell, found), era=(found.lock and found.lock.as_of) or found.started)
        as_of = found if found < datetime.now(UTC) else None
        readings = [Reading(cell := replace(cell, as_of=as_of))]
        if name == "good":
            for day in (found - age for age in AGES):
                readings.append(Reading(replace(cell, as_of=day), Message.EARLIER_DATE(day=day)))
        pythons = partial(_later_pythons, lab, cell, found) if is_free else None
        return Rebuilt(readings, is_date=True, era=as_of, later_pythons=pythons)

    before, after = (
        rebuilt("good", good, described[0], freezes[1]),
        rebuilt("bad", bad, described[1], freezes[0]),
    )
    if after.is_date and after.era:
        lab.each(lab.resolve, [before.cell, after.cell])  # side by side, as both are about to be needed
        after = replace(after, readings=[*after.readings, *before_yanking(lab, after.cell)])
    return before, after


def before_yanking(lab: Lab, dated: Cell) -> list[Reading]:
    """Return a date with the releases that were the newest then and are yanked now, if it has any.

    An index does not say when a release was yanked. uv takes one that it is asked to prefer.
    """
    found = {name: str(releases[-1].version) for name, releases in yanked_above(lab, dated).items()}
    cell = replace(dated, prefer=dated.prefer | found)
    lock = lab.resolve(cell).lock if found else None
    taken = [
        f"{name} {version}" for name, version in found.items() if lock and lock.versions.get(name) == version
    ]
    return [Reading(cell, Message.YANKED_SINCE(releases=taken), has_yanked=True)] if taken else []


def yanked_above(lab: Lab, cell: Cell) -> dict[str, list[Release]]:
    """Return the yanked releases, up to a cell's date, that come right after those that it resolves to."""
    lock = lab.resolve(cell).lock
    pinned = {
        *cell.packages,
        *(name_of(line) for line in (*cell.case.requirements, *cell.extra) if "==" in line),
    }
    versions = {
        name: version for name, version in (releases_in(lock) if lock else {}).items() if name not in pinned
    }
    found = {}
    for name, releases in zip(versions, lab.each(lab.releases, versions), strict=True):
        later = (
            release
            for release in releases
            if release.version > Version(versions[name])
            and not release.version.is_prerelease
            and release.uploaded
            and release.uploaded <= (cell.as_of or lab.now())
        )
        found[name] = list(takewhile(lambda release: release.yanked, later))
    return {name: releases for name, releases in found.items() if releases}


def _yanked_later(lab: Lab, names: Sequence[str], then: datetime) -> Iterator[tuple[datetime, str, str]]:
    """Yield the yanked releases of these packages that came out after a day, each with the end of its era."""
    for name, releases in zip(names, lab.each(lab.releases, names), strict=True):
        for release in releases:
            if release.yanked and not release.version.is_prerelease and (release.uploaded or then) > then:
                yield (release.uploaded or then) + ERA, name, str(release.version)


def with_setuptools(lab: Lab, good: Rebuilt, bad: Rebuilt) -> tuple[Rebuilt, Rebuilt] | None:
    """Add setuptools, which the good side turns out to need. Two lists get one version, so it is not blamed."""
    if not (good.is_date or good.may_hide_setuptools):
        return None
    lock = lab.resolve(replace(good.cell, frozen=("setuptools",), as_of=good.era)).lock
    if not lock:
        return None

    def given(side: Rebuilt) -> Rebuilt:
        if not (side.is_date or side.may_hide_setuptools):
            return side
        line = "setuptools" if side.is_date else f"setuptools=={lock.versions['setuptools']}"
        side = replace(
            side, notes=(*side.notes, Message.SETUPTOOLS_ADDED(line=line, side=side.cell.values["env"]))
        )
        return side.with_cells(
            lambda cell: replace(cell, extra=(*cell.extra, line), frozen=cell.frozen and (*cell.frozen, line))
        )

    return given(good), given(bad)


def as_stored(cell: Cell, probe: Probe) -> Cell:
    """Return the cell with the packages, the Python and the variables of a stored probe."""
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


def _needing_typed(base: Cell, *sides: Side) -> Cell:
    """Have a date and typed pins share their packages, since neither says that one is absent."""
    if not all(isinstance(side.value, Freeze | datetime) for side in sides):
        return base
    typed = [side.value for side in sides if isinstance(side.value, Freeze)]
    names = {name_of(line) for freeze in typed for line in (*freeze.pins, *freeze.loose)}
    names -= {*map(name_of, base.case.requirements), base.case.project and base.case.project.name}
    return replace(base, case=base.case.needing(sorted(filter(None, names))))


def _describe(lab: Lab, base: Cell, side: Side) -> Described:
    case, value = base.case, side.value
    assert not isinstance(value, Revision)
    if isinstance(value, Path):
        asked = replace(Asked.by(case), is_all=False)
        return read_freeze(value, case.python if as_version(case.python or "") else None, asked)
    if isinstance(value, ImageName):
        target = lab.image(value.reference)
        assert target.image
        return Freeze(
            "an image", pins=target.image.contents, complete=True, python=target.interpreter.version
        )
    if isinstance(value, datetime) and not (case.requirements or case.project):
        raise BadInput(
            f"{case.name} has no requirements to resolve as of {side.text}. Give them with --with or -r."
        )
    return value


def _followed(lab: Lab, base: Cell, side: Described, other: Described) -> Described:
    """Have the search keep to where a side's packages came from."""
    if isinstance(side, Probe) and side.lock:
        lab.follow_lock(side.lock)
    if not isinstance(side, Freeze):
        return side
    known = {
        *filter(None, map(name_of, base.case.requirements)),
        *(other.pins if isinstance(other, Freeze) else ()),
    }
    return lab.follow(side.confirming(known))


def _stated_python(described: Described) -> str | None:
    if isinstance(described, Freeze):
        return described.python or described.assumed_python
    return described.lock.python if isinstance(described, Probe) and described.lock else None


def _choose_python(lab: Lab, base: Cell, described: Sequence[Described]) -> str:
    """Choose a Python that both sides have wheels for. A date rules out the Pythons that came out after it."""
    pins = sorted({pin for found in described if isinstance(found, Freeze) for pin in found.pins.items()})
    case = base.case
    needed = [*releases_of(lab, pins), *lab.pinned_releases(base, [name for name, _ in pins])]
    if dates := [found for found in described if isinstance(found, datetime)]:
        with suppress(BadInput):
            chosen = lab.choose_python(replace(case, requires_python=_pythons_of(case, min(dates))), needed)
            return chosen if pins else _with_wheels(lab, replace(base, as_of=min(dates)), chosen)
        # None is that old, so the oldest comes nearest.
        allowed = [python for python in lab.pythons() if allows(case.requires_python, python)]
        if allowed:
            return minor_of(min(allowed, key=Version))
    return lab.choose_python(case, needed)


def _pythons_of(case: Case, day: datetime) -> str:
    """Return the range of those that a case could use on a day."""
    # Python 3.N has come out in October of 2011 + N since 3.8, and wheels follow within months.
    return ",".join(filter(None, [case.requires_python, f"<3.{day.year - 2011}"]))


def _with_wheels(lab: Lab, dated: Cell, python: str) -> str:
    """Return this Python, or the one before it if only that has wheels for the compiled packages of a date."""

    def on(python: str) -> Cell:
        return replace(dated, case=replace(dated.case, python=python))

    lock = lab.resolve(on(python)).lock
    if lock and all(dist.kind != "sdist" for dist in lock.distributions):
        return python
    before = f"3.{Version(python).minor - 1}"
    if not any(
        minor_of(found) == before and allows(dated.case.requires_python, found) for found in lab.pythons()
    ):
        return python
    older = lab.resolve(on(before)).lock
    return before if older and (not lock or compiles(lock, older)) else python


def compiles(lock: Lock, other: Lock) -> bool:
    """Return whether a lock builds a compiled package from source, for which the other has a wheel."""
    wheels = {
        dist.name for dist in other.distributions if dist.kind == "wheel" and "-any." not in dist.filename
    }
    return any(dist.kind == "sdist" and dist.name in wheels for dist in lock.distributions)


def _later_pythons(lab: Lab, cell: Cell, day: datetime) -> list[str]:
    pythons = {minor_of(python) for python in lab.pythons() if allows(_pythons_of(cell.case, day), python)}
    own = Version(minor_of(cell.case.python or ""))
    return sorted((python for python in pythons if Version(python) > own), key=Version)


def releases_of(lab: Lab, pins: Collection[tuple[str, str]]) -> list[Release]:
    """Return the release of each name and version that an index has."""
    listings = zip(pins, lab.each(lab.releases, [name for name, _ in pins]), strict=True)
    return [
        release
        for (_, pin), releases in listings
        for release in releases
        if release.version == as_version(pin)
    ]


def installed_python(lab: Lab, python: str) -> str | None:
    """Return that very patch if it is installed, or else its minor version, which uv may fetch."""
    minor = minor_of(python)
    try:
        # Listing every interpreter is slow where they sit behind shims, so that comes last.
        return python if python in (lab.find_python(minor), minor) or python in lab.pythons() else minor
    except BadInput:
        return None


def _from_freeze(lab: Lab, cell: Cell, freeze: Freeze, other: Freeze | None) -> Rebuilt:
    name = cell.values["env"]
    pins, unavailable = _available(lab, freeze, other)
    if python := freeze.python and installed_python(lab, freeze.python):
        cell = cell.at("python", python)
    elif freeze.python:
        unavailable.append(Message.PYTHON_STANDS_IN(python=freeze.python, stand_in=cell.case.python))
    notes = [Message.NOT_UNDERSTOOD(side=name, line=line) for line in freeze.not_understood[:FEW]]
    if (more := len(freeze.not_understood) - FEW) > 0:
        notes.append(Message.MORE_NOT_UNDERSTOOD(side=name, count=more))
    notes += [Message.IN_SIDE(side=name, problem=problem) for problem in unavailable]
    old_python = not satisfies(freeze.python or "", ">=3.12")
    return Rebuilt(
        _readings(lab, as_listed(cell, freeze), freeze, pins, other),
        unavailable=tuple(unavailable),
        notes=tuple(notes),
        may_hide_setuptools=old_python and not freeze.interpreter and "setuptools" not in pins,
        era=_era(lab, pins),
    )


def _readings(
    lab: Lab, cell: Cell, freeze: Freeze, pins: dict[str, str], other: Freeze | None
) -> list[Reading]:
    """Return the readings, likeliest first. There are several if a description leaves out packages."""
    name = cell.values["env"]
    lines = merged(freeze.loose, [f"{package}=={version}" for package, version in pins.items()])
    today = with_build(
        lab, replace(cell, variables=freeze.variables, wheels=freeze.wheels, extra=lines), freeze.cuda
    )
    own = [line for line in merged(cell.case.requirements, lines) if line in lines or name_of(line) is None]
    listed = replace(today, extra=(), frozen=tuple(own))
    plan = lab.resolve(today)
    if plan.refusal and plan.is_uninstallable and pins:
        note = Message.INSTALLED_AS_LISTED(side=name, conflict=plan.refusal.reason)
        is_sure = freeze.complete and (freeze.format != FROZEN or len(pins) > SHORT)
        rest = None if is_sure or freeze.loose or plan.needs_failed_build else _dependencies(lab, today, pins)
        if rest is None:
            return [Reading(listed, note) if freeze.complete else Reading(today)]
        whole = replace(listed, frozen=(*own, *map("==".join, rest.items())))
        cells = [whole, listed] if rest and _may_lack(cell, freeze, rest, other) else [whole]
        return [Reading(found, note) for found in cells]
    unlisted = plan.lock.versions.items() - freeze.doubtful.items() if plan.lock else set()
    added = sorted(package for package, _ in unlisted if package not in pins)
    if not added:
        return [Reading(today)]

    def filled(as_of: datetime | None) -> Reading:
        when = f"{as_of:%Y-%m-%d}" if as_of else "today"
        note = Message.NOT_PINNED(side=name, names=added, when=when)
        return Reading(replace(today, as_of=as_of), note)

    then = _era(lab, pins)
    guesses = [filled(day) for day in dict.fromkeys([then, None] if name == "good" else [None, then])]
    if name == "bad" and then and not freeze.interpreter:
        guesses += before_yanking(lab, guesses[-1].cell)
        # The day is not known, so only the user's own error can show that it was that of a later release.
        for day, package, version in (
            sorted(_yanked_later(lab, added, then))[:FEW] if cell.case.expect else ()
        ):
            reading = filled(day)
            dated = replace(reading.cell, prefer=today.prefer | {package: version})
            guesses.append(replace(reading, cell=dated, has_yanked=True))
    # Only of an environment that exists is it certain that what is not listed is not there.
    if freeze.interpreter:
        return [Reading(listed), *guesses]
    return [*guesses, *([Reading(listed)] if _may_lack(cell, freeze, added, other) else [])]


def _may_lack(cell: Cell, freeze: Freeze, needed: Collection[str], other: Freeze | None) -> bool:
    """Return whether an environment may truly be without these packages, which it needs and does not list.

    Sorted pins of just the direct requirements look like a freeze. To blame what they leave out takes more:
    that it is little, that the other side lists it, or that it gives the user's own error.
    """
    unexplained = {*needed} - {"pip", "setuptools", "wheel", *(other.pins if other else ())}
    is_likely = freeze.format != FROZEN or len(unexplained) <= len(freeze.pins) // 10
    return freeze.complete and (is_likely or bool(cell.case.expect))


def _dependencies(lab: Lab, cell: Cell, pins: dict[str, str]) -> dict[str, str] | None:
    """Return what a list that contradicts its own metadata leaves out, so that this is not blamed.

    It comes from resolving the list without the first pin that is in the way.
    """
    for package in pins:
        lines = tuple(package if name_of(line) == package else line for line in cell.extra)
        if lock := lab.resolve(replace(cell, extra=lines, as_of=_era(lab, pins))).lock:
            return {name: version for name, version in lock.versions.items() if name not in pins}
    return None


def _available(lab: Lab, freeze: Freeze, other: Freeze | None) -> tuple[dict[str, str], list[Note]]:
    """Return the pins and the problems. What no index has gets a stand-in, so that its absence is not blamed."""
    names = sorted(freeze.pins.keys() | freeze.unavailable.keys())
    pins, problems = {}, []
    for name, releases in zip(names, lab.each(lab.releases, names), strict=True):
        offered = {release.version for release in releases}
        listed = freeze.pins.get(name)
        if listed and (as_version(listed) in offered or (name.startswith("torch") and ".dev" in listed)):
            pins[name] = listed
            continue
        if freeze.format == TYPED:
            near = nearest(listed or "", map(str, offered))
            raise BadInput(f"No index has {name} {listed or freeze.local.get(name, '')}.{near}")
        stand_in = next(
            (near for near in _stand_ins(name, listed, other) if as_version(near) in offered), None
        )
        why = freeze.unavailable.get(name, "").rstrip(".") or Message.ON_NO_INDEX(version=listed)
        message = Message.STANDS_IN if stand_in else Message.LEFT_OUT
        problems.append(message(name=name, why=why, stand_in=stand_in))
        pins |= {name: stand_in} if stand_in else {}
    return pins, problems


def _era(lab: Lab, pins: dict[str, str]) -> datetime | None:
    """Return the earliest day on which all of these could be had."""
    dates = [release.uploaded for release in releases_of(lab, pins.items()) if release.uploaded]
    return max(dates) + ERA if dates else None


def with_build(lab: Lab, cell: Cell, build: str | None) -> Cell:
    """Put torch's build on the `cuda` axis, unless the default index serves that build anyway."""
    torch = next((line for line in cell.extra if name_of(line) == "torch"), None)
    if not build or not torch or "cuda" in cell.values:
        return cell
    lock = lab.resolve(replace(cell, case=replace(cell.case, requirements=()), extra=(torch,))).lock
    return cell if lock and lock.cuda in (build, None) else cell.at("cuda", build)


def _stand_ins(name: str, listed: str | None, other: Freeze | None) -> Iterator[str]:
    if version := as_version(listed or ""):
        yield version.base_version
    if other and name in other.pins:
        yield other.pins[name]
