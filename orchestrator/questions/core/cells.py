"""Cells made from the packages of a lock, either held still or free to move a little."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from orchestrator.catalog.torch_index import without_build
from orchestrator.model.cell import Cell
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.requirement import SNAPSHOT, extras_of, merged, name_of
from orchestrator.model.specifiers import specifier
from orchestrator.model.versions import as_version


def value_of(dist: Distribution) -> str:
    """Return the axis value that gives this distribution again."""
    return dist.commit or (dist.url if dist.kind == "git" or dist.url.startswith(SNAPSHOT) else dist.version)


def frozen(cell: Cell, distributions: Iterable[Distribution]) -> Cell:
    """Return the cell with exactly these files in place of its packages."""
    lines, wheels = [], {}
    for dist in distributions:
        value = value_of(dist)
        lines.append(
            value
            if value.startswith(SNAPSHOT)
            else f"{dist.name}{'==' if as_version(value) else ' @ '}{value}"
        )
        wheels[dist.name] = dist.filename
    settings = {axis: value for axis, value in cell.values.items() if axis not in cell.packages}
    return replace(
        cell,
        values=settings,
        extra=(),
        frozen=tuple(lines),
        wheels=wheels,
        prefer={},
        under_test=cell.subjects,
        origins=cell.origins or (*cell.case.requirements, *cell.extra),
    )


def loosened(cell: Cell, lock: Lock, pinned: Collection[str] = ()) -> Cell:
    """Return a cell with the packages of a lock, which may move as far as a change to one of them requires."""
    cell = on_torch_build(frozen(cell, lock.distributions), lock)
    movable = {dist.name: dist.version for dist in lock.distributions if value_of(dist) == dist.version}
    exact = [line for line in cell.frozen or () if name_of(line) not in movable or name_of(line) in pinned]
    extras = [
        f"{name}[{','.join(sorted(asked))}]" for name, asked in extras_asked(cell).items() if name in movable
    ]
    case = replace(cell.case, requirements=(), constraints=())
    return replace(cell, case=case, frozen=None, extra=merged([*movable, *extras], exact), prefer=movable)


def extras_asked(cell: Cell) -> dict[str, set[str]]:
    """Return the extras that the user's own requirements name, by package."""
    asked: dict[str, set[str]] = {}
    for line in cell.origins or (*cell.case.requirements, *cell.extra):
        if "[" in line and (name := name_of(line)) and (extras := extras_of(line)):
            asked.setdefault(name, set()).update(extras)
    return asked


def on_torch_build(cell: Cell, lock: Lock) -> Cell:
    """Name the build of torch on the `cuda` axis, as it would be lost along with a pin such as `+cpu`."""
    torch = lock.get("torch")
    return cell.at("cuda", lock.cuda) if torch and lock.cuda and "+" in torch.version else cell


def at_most(base: Cell, versions: Mapping[str, str]) -> Cell:
    """Return the project with these versions, or with older ones wherever something requires that."""
    bounds = (name + specifier([version], cap=True) for name, version in versions.items())
    case = replace(base.case, constraints=(*base.case.constraints, *bounds))
    return replace(base, case=case, prefer=dict(versions))


def releases_in(lock: Lock) -> dict[str, str]:
    """Return the version of each package that is a release, as opposed to a checkout or the user's own."""
    return {
        dist.name: without_build(dist.name, str(version))
        for dist in lock.distributions
        if dist.kind != "project" and value_of(dist) == dist.version and (version := as_version(dist.version))
    }
