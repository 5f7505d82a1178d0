"""Expand a matrix spec into its cells. Ranges and `latest` are looked up in the index."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product

from packaging.version import Version

from orchestrator.catalog import references, torch_index
from orchestrator.catalog.axis import Axis
from orchestrator.catalog.release import nightly_date
from orchestrator.model.addresses import public
from orchestrator.model.case import Case
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.model.machine import is_image_file
from orchestrator.model.requirement import merged
from orchestrator.model.versions import as_version, holds, satisfies
from orchestrator.runner import preflight
from orchestrator.runner.axes import image_versions, nightly_axis, package_axis, python_axis
from orchestrator.runner.runner import Runner
from orchestrator.spec.matrix import Matrix, ValueRange

MAX_CELLS = 100_000
Axes = dict[str, tuple[str, ...]]


def expand(runner: Runner, matrix: Matrix) -> tuple[Axes, list[Cell]]:
    """Return every axis with its values, and the cells that no rule excludes."""
    _refuse_too_many(matrix, matrix.axes)
    builds = [value for value in matrix.axes.get("cuda", ["default"]) if isinstance(value, str)]

    def listed(name: str) -> tuple[str, ...]:
        with at(matrix.spec, f"axes.{name}"):
            return _values(runner, matrix, name, builds)

    axes = dict(zip(matrix.axes, runner.each(listed, matrix.axes), strict=True))
    _refuse_too_many(matrix, axes)
    if matrix.python:
        with at(matrix.spec, "python"):
            preflight.check_python(runner, matrix.python)
    params = {name: options for case in matrix.cases for name, options in case.params.items()}
    cells, names = [], _public_names({name: axes[name] for name in axes.keys() - params.keys()})
    for case in matrix.cases:
        own = _axes_of(matrix, case, axes)
        case = _checked(runner, matrix, case, own, builds)
        for combination in product(*own.values()):
            values = dict(zip(own, combination, strict=True))
            facts = {**values, "case": case.name}
            if not any(holds(rule, facts) for rule in matrix.excludes):
                extra = _extra(matrix, facts)
                # A cell's values are stored, so an address's login or token travels among its requirements.
                signed = [name for name in Cell(case, values).packages if values[name] in names]
                extra = merged(extra, [f"{name} @ {values[name]}" for name in signed])
                values |= {name: names[values[name]] for name in signed}
                cells.append(Cell(case, values, extra, matrix.variables.get(values.get("env", ""), {})))
    if not cells:
        raise BadInput(f"{matrix.spec}: exclude: Every cell is excluded.")
    shown = {name: tuple(names.get(value, value) for value in given) for name, given in axes.items()}
    return shown | {name: options for name, options in params.items() if name not in axes}, cells


def baseline_of(matrix: Matrix, cell: Cell) -> Cell:
    """Return the cell that this one is compared with. It need not be in the matrix."""
    values = cell.values | cell.case.baseline
    extra = _extra(matrix, {**values, "case": cell.case.name})
    return Cell(cell.case, values, extra, matrix.variables.get(values.get("env", ""), {}))


def _extra(matrix: Matrix, facts: dict[str, str]) -> tuple[str, ...]:
    extra: tuple[str, ...] = ()
    for when in matrix.whens:
        extra = merged(extra, when.requirements) if holds(when.where, facts) else extra
    return extra


def _public_names(axes: Axes) -> dict[str, str]:
    """Return a name for each address that has a login or a token, which leaves those out. Twins get a number."""
    names: dict[str, str] = {}
    for value in dict.fromkeys(value for given in axes.values() for value in given):
        if (bare := public(value)) != value:
            twins = sum(public(other) == bare for other in names)
            names[value] = bare.replace("?", f"?{twins + 1}", 1) if twins else bare
    return names


def _axes_of(matrix: Matrix, case: Case, axes: Mapping[str, Sequence[object]]) -> dict[str, tuple[str, ...]]:
    """Return the axes that apply to a case. Another case's parameters do not."""
    foreign = {name for other in matrix.cases for name in other.params} - case.params.keys()
    own = {name: tuple(map(str, given)) for name, given in axes.items() if name not in foreign}
    return own | {name: options for name, options in case.params.items() if name not in own}


def _refuse_too_many(matrix: Matrix, axes: Mapping[str, Sequence[object]]) -> None:
    count = sum(math.prod(map(len, _axes_of(matrix, case, axes).values())) for case in matrix.cases)
    if count > MAX_CELLS:
        raise BadInput(
            f"{matrix.spec}: axes: They make {count:,} cells, and the limit is {MAX_CELLS:,}. "
            "Narrow them with `pick` or `last`, or split the matrix."
        )


def _checked(runner: Runner, matrix: Matrix, case: Case, axes: Axes, builds: Sequence[str]) -> Case:
    """Check the case's requirements, and choose a Python for it unless it or an axis has one."""
    case = replace(case, python=case.python or matrix.python)
    with at(matrix.spec, "baseline"):
        for name, value in case.baseline.items():
            if name == "env" and value not in matrix.variables:
                raise BadInput(
                    f"There is no set of variables called {value}.{nearest(value, matrix.variables)}"
                )
            if name in Cell(case, case.baseline).packages:
                case = replace(
                    case, baseline=case.baseline | {name: _package_value(runner, matrix, name, value, builds)}
                )
    if ABSENT not in axes.get("image", [ABSENT]):
        return case
    with at(matrix.spec, "cases"):
        pinned = preflight.check_requirements(runner, case, axes, builds)
    if case.python or "python" in axes:
        return case
    releases = [
        release
        for name in Cell(case, dict.fromkeys(axes, "")).packages
        for release in runner.catalog.releases(name)
        if str(release.version) in axes[name]
    ]
    python = preflight.choose_python(runner, runner.fleet.machines()[0], case, pinned, releases)
    runner.note(f"{case.name} runs on Python {python}.")
    return replace(case, python=python)


def _values(runner: Runner, matrix: Matrix, name: str, builds: Sequence[str]) -> tuple[str, ...]:
    found: list[str] = []
    for given in matrix.axes[name]:
        if isinstance(given, ValueRange) and name == "image":
            found += _images(given)
        elif isinstance(given, ValueRange):
            found += _in_range(_axis(runner, matrix, name, given, builds), given)
        elif name == "python":
            preflight.check_python(runner, given)
            found.append(given)
        elif name == "image" and given.lower() == "latest":
            found += _images(ValueRange(last=1))
        elif name == "image" and given != ABSENT and not is_image_file(given):
            references.parse(given)
            found.append(given)
        elif name in ("cuda", "image", "env") or any(name in case.params for case in matrix.cases):
            found.append(given)
        else:
            found.append(_package_value(runner, matrix, name, given, builds))
    return tuple(dict.fromkeys(found))


def _axis(runner: Runner, matrix: Matrix, name: str, given: ValueRange, builds: Sequence[str]) -> Axis:
    if name == "python":
        installed = {
            interpreter.minor
            for machine in runner.fleet.machines()
            for interpreter in runner.fleet.interpreters(machine)
        }
        return Axis(name, tuple(value for value in python_axis(runner).values if value in installed))
    if given.pick != "nightly":
        return package_axis(runner, name, builds, pre=given.pre)
    if name not in torch_index.CORE:
        raise BadInput(f"Only {', '.join(torch_index.CORE)} have nightlies. For {name}, give a git+ address.")
    return nightly_axis(runner, Cell(matrix.cases[0], {}), name, builds)


def _images(given: ValueRange) -> list[str]:
    if given.pick == "nightly":
        raise BadInput("Images have no nightlies. For the newest tags, use `last`.")
    versions = image_versions(given.repository)
    chosen = set(_in_range(Axis("image", tuple(dict.fromkeys(versions.values()))), given))
    return [image for image, version in versions.items() if version in chosen]


def _package_value(runner: Runner, matrix: Matrix, name: str, given: str, builds: Sequence[str]) -> str:
    version = as_version(given)
    if given == "nightly":
        return _axis(runner, matrix, name, ValueRange(pick="nightly"), builds).values[-1]
    if name in torch_index.CORE and version and (version.local or nightly_date(version)):
        return given
    if version or given == "latest":
        axis = package_axis(runner, name, builds, keep=[given])
        return axis.values[axis.index(given)]
    return given


def _in_range(axis: Axis, given: ValueRange) -> Iterable[str]:
    inside = [value for value in axis.values if not given.range or satisfies(value, given.range)]
    if not inside:
        raise BadInput(
            f"Nothing is in the range {given.range}. The values run from {axis.values[0]} to {axis.values[-1]}."
        )
    if given.pick in ("minor", "major"):
        yanked, digits = set(axis.yanked), 2 if given.pick == "minor" else 1
        ordered = sorted(inside, key=lambda value: value not in yanked)
        newest = {(*Version(value).release, 0)[:digits]: value for value in ordered}
        inside = [value for value in inside if value in newest.values()]
    return inside[-given.last :] if given.last else inside
