"""The good and the bad environment of a blame, from however the user describes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.jobs import preflight
from orchestrator.jobs.axes import ERA
from orchestrator.jobs.mixes import frozen
from orchestrator.jobs.prober import Prober
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Unmet
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import merged, name_of
from orchestrator.model.versions import as_version
from orchestrator.spec.dates import read_date
from orchestrator.spec.freezes import Freeze, read_freeze
from orchestrator.spec.values import image_value

_UNLISTED = {"pip", "setuptools", "wheel", "distribute"}
"""What `pip freeze` leaves out."""


@dataclass(frozen=True)
class Side:
    cell: Cell
    exact: Cell | None = None
    """Only what was listed, where `cell` adds dependencies that a whole listing lacks."""
    original: Path | str | None = None
    """The interpreter or the image of an environment that exists."""
    unavailable: tuple[str, ...] = ()
    """What could not be rebuilt."""
    notes: tuple[str, ...] = ()


def sides(prober: Prober, machine: Machine, base: Cell, good: str, bad: str) -> tuple[Side, Side]:
    described = [_describe(prober, machine, base, text) for text in (good, bad)]
    freezes = [one if isinstance(one, Freeze) else None for one in described]
    stated = [one.python or one.assumed_python for one in freezes if one]
    python = (
        base.case.python
        or next(filter(None, stated), None)
        or _choose_python(prober, machine, base, described)
    )
    preflight.check_python(prober, python := _installed(prober, machine, python))
    base = replace(base, case=replace(base.case, python=python))
    found = []
    for name, text, one, other in zip(
        ("good", "bad"), (good, bad), described, reversed(freezes), strict=True
    ):
        cell = base.at("env", name)
        if isinstance(one, Freeze):
            side = _rebuilt(prober, machine, cell, one, other)
            image = None if Path(text).exists() else image_value(text.removeprefix("image:"))
            found.append(replace(side, original=one.interpreter or image))
        elif isinstance(one, Probe):
            found.append(Side(_as_stored(cell, one)))
        else:
            found.append(Side(replace(cell, as_of=one if one < datetime.now(UTC) else None)))
    return found[0], found[1]


def _describe(prober: Prober, machine: Machine, base: Cell, text: str) -> Freeze | Probe | datetime:
    if Path(text).exists():
        return read_freeze(Path(text), base.case.python if as_version(base.case.python or "") else None)
    if day := read_date(text):
        if not base.case.requirements:
            raise BadInput(
                f"{base.case.name} has no requirements to resolve as of {text}. Give them with --with or -r."
            )
        return day
    if re.fullmatch(r"[0-9a-f]{4,12}", text):
        stored = prober.store.find(text)
        if not isinstance(stored, Probe) or not stored.lock:
            raise BadInput(f"{text} is not a probe that had an environment.")
        return stored
    if ":" in text or re.fullmatch(r"\d\d\.\d\d", text):
        with prober.watching(text) as watch:
            try:
                target = prober.fleet.target(machine, None, image_value(text.removeprefix("image:")), watch)
            except Unmet as error:
                raise BadInput(str(error)) from None
        assert target.image
        return Freeze(
            "an image", pins=target.image.contents, complete=True, python=target.interpreter.version
        )
    return read_freeze(Path(text))


def _choose_python(
    prober: Prober, machine: Machine, base: Cell, described: list[Freeze | Probe | datetime]
) -> str:
    """One that both sides have wheels for. A date rules out the Pythons that came out after it."""
    pins = {pin for one in described if isinstance(one, Freeze) for pin in one.pins.items()}
    listings = dict(
        zip(
            names := sorted({name for name, _ in pins}),
            prober.each(prober.catalog.releases, names),
            strict=True,
        )
    )
    needed = [
        release
        for name, version in pins
        for release in listings[name]
        if release.version == as_version(version)
    ]
    needed += preflight.check_requirements(prober, base.case, names, [base.values.get("cuda", "default")])
    case = base.case
    if dates := [one for one in described if isinstance(one, datetime)]:
        # Python 3.N has come out in October of 2011 + N since 3.8, and wheels follow within months.
        bounds = ",".join(filter(None, [case.requires_python, f"<3.{min(dates).year - 2011}"]))
        try:
            python = preflight.choose_python(prober, machine, replace(case, requires_python=bounds), needed)
        except BadInput:
            python = preflight.choose_python(prober, machine, case, needed)
    else:
        python = preflight.choose_python(prober, machine, case, needed)
    prober.note(f"Using Python {python}.")
    return python


def _installed(prober: Prober, machine: Machine, python: str) -> str:
    """That very patch if we have it, else its minor."""
    if (
        python.count(".") == 2
        and as_version(python)
        and all(one.version != python for one in prober.fleet.interpreters(machine))
    ):
        return python.rpartition(".")[0]
    return python


def _as_stored(cell: Cell, probe: Probe) -> Cell:
    assert probe.lock
    settings = {
        axis: value for axis, value in probe.cell.items() if axis in ("cuda", "image", *cell.case.params)
    }
    values = cell.values | settings | ({} if probe.lock.image else {"python": probe.lock.python})
    given = probe.launch.variables if probe.launch else {}
    variables = {name: value for name, value in given.items() if not name.startswith("FIRSTBAD_PARAM_")}
    cell = replace(cell, values=values, variables=variables, as_of=probe.lock.as_of)
    return frozen(cell, probe.lock.distributions)


def _rebuilt(prober: Prober, machine: Machine, cell: Cell, freeze: Freeze, other: Freeze | None) -> Side:
    name = cell.values["env"]
    if freeze.python:
        cell = cell.at("python", python := _installed(prober, machine, freeze.python))
        preflight.check_python(prober, python)
    pins, unavailable = _available(prober, freeze, other)
    cell = replace(cell, variables=freeze.variables, wheels=freeze.wheels)
    lines = merged(freeze.loose, [f"{package}=={version}" for package, version in pins.items()])
    cell = _with_build(prober, replace(cell, extra=lines), freeze.cuda)
    own = [line for line in merged(cell.case.requirements, lines) if line in lines or name_of(line) is None]
    exact: Cell | None = replace(cell, extra=(), frozen=tuple(own))
    notes = [f"Not understood in the {name} environment: {line}" for line in freeze.not_understood[:5]]
    notes += [f"In the {name} environment, {line}" for line in unavailable]
    plan = prober.plan(cell)
    if exact and plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE and not freeze.loose:
        notes.append(
            f"The {name} environment was installed just as listed, despite this: {plan.refusal.reason}"
        )
        cell, exact = exact, None
    elif plan.lock and (added := plan.lock.versions.keys() - pins.keys() - _UNLISTED):
        if name == "good" and (era := _era(prober, pins)):
            cell = replace(cell, as_of=era)
        when = f"{cell.as_of:%Y-%m-%d}" if cell.as_of else "today"
        notes.append(
            f"The {name} environment does not list {len(added)} needed packages, which were resolved as of {when}."
        )
    else:
        exact = None
    return Side(cell, exact if freeze.complete else None, unavailable=tuple(unavailable), notes=tuple(notes))


def _with_build(prober: Prober, cell: Cell, build: str | None) -> Cell:
    """The default index is asked first, as most reports of `cu128` come from its wheel."""
    if not build or "cuda" in cell.values:
        return cell
    torch = next((line for line in cell.extra if name_of(line) == "torch"), None)
    lock = (
        prober.plan(replace(cell, case=replace(cell.case, requirements=()), extra=(torch,))).lock
        if torch
        else None
    )
    return cell if not torch or (lock and lock.cuda in (build, None)) else cell.at("cuda", build)


def _available(prober: Prober, freeze: Freeze, other: Freeze | None) -> tuple[dict[str, str], list[str]]:
    """What no index has gets a stand-in, lest its mere absence be taken for the culprit."""
    names = sorted(freeze.pins.keys() | freeze.unavailable.keys())
    pins, problems = {}, []
    for name, releases in zip(names, prober.each(prober.catalog.releases, names), strict=True):
        offered = {release.version for release in releases}
        listed = freeze.pins.get(name)
        if listed and (as_version(listed) in offered or (name.startswith("torch") and ".dev" in listed)):
            pins[name] = listed
            continue
        stand_in = next((one for one in _stand_ins(name, listed, other) if as_version(one) in offered), None)
        why = freeze.unavailable.get(name) or f"{listed} is on no index"
        problems.append(
            f"{name} cannot be installed ({why.rstrip('.')}); "
            + (f"{stand_in} stands in." if stand_in else "it is left out.")
        )
        pins |= {name: stand_in} if stand_in else {}
    return pins, problems


def _stand_ins(name: str, listed: str | None, other: Freeze | None) -> Iterator[str]:
    if version := as_version(listed or ""):
        yield version.base_version
    if other and name in other.pins:
        yield other.pins[name]


def _era(prober: Prober, pins: dict[str, str]) -> datetime | None:
    dates = [
        release.uploaded
        for name, version in pins.items()
        for release in prober.catalog.releases(name)
        if release.uploaded and release.version == as_version(version)
    ]
    return max(dates) + ERA if dates else None
