"""Write the command that installs what some cells passed on.

It pins the whole lock. Pins for the axes alone would leave out what `when` adds, would not resolve past an
overridden bound, and would let every other package move on to a release that was never run.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.model.cell import ABSENT
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.phrases import first_few, listed
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.run import About, Entry
from orchestrator.model.versions import is_version, minor_of
from orchestrator.report.literals import HIDDEN
from orchestrator.report.local_paths import ELIDED
from orchestrator.report.plain_command import install_commands


@dataclass(frozen=True)
class Installation:
    command: str | None
    caveats: tuple[str, ...]
    python: str
    platform: str


def installation(passes: Sequence[Entry], cases: Mapping[str, About]) -> Installation:
    """Return how to install the first cell's lock, with what the others add to it where they do not contradict it."""
    lock, included, caveats = _joined(passes)
    cell = passes[0].cell
    abouts = [cases.get(entry.case, About()) for entry in included]
    paths = list(dict.fromkeys(path for about in abouts for path in about.paths))
    command: str | None = None
    if unpublished := _unpublished(lock, cell, abouts, paths):
        caveats.append(
            f"There is no command, because the path or address of {listed(unpublished)} is not published."
        )
    elif (command := _command(lock, included, paths)) and (HIDDEN in command or ELIDED in command):
        command = None
        caveats.append("There is no command, because a setting of its build is not published.")
    if command and paths:
        caveats.append("The command needs the project's files, so run it at the root of a checkout.")
    if command and "env" in cell:
        caveats.append(f"The command does not set the variables that the matrix calls {cell['env']}.")
    if lock.overridden:
        caveats.append(f"It was installed by overriding the declared bounds on {listed(lock.overridden)}.")
    return Installation(command or None, tuple(caveats), minor_of(lock.python), lock.platform)


def _command(lock: Lock, cells: Sequence[Entry], paths: Sequence[str]) -> str:
    axes = list(cells[0].cell)
    axes_first = sorted(
        (dist for dist in lock.distributions if not _is_own(dist)),
        key=lambda dist: axes.index(dist.name) if dist.name in axes else len(axes),
    )
    installer = ["pip", "install"] if lock.image else ["uv", "pip", "install"]
    # Where a lock may depart from what its packages declare, the installer must not check it.
    departs = (
        lock.overridden or lock.image or lock.builds or any(ABSENT in one.cell.values() for one in cells)
    )
    lines = list(
        install_commands(replace(lock, distributions=tuple(axes_first)), installer, no_deps=bool(departs))
    )
    if paths:
        lines.append(shlex.join([*installer, "--no-deps", *paths]))
    return " && ".join(lines)


def _unpublished(
    lock: Lock, cell: Mapping[str, str], abouts: Sequence[About], paths: Sequence[str]
) -> list[str]:
    """Return the packages that come from neither an index nor the project's own folder."""
    names = {name for about in abouts for name in about.from_addresses if lock.get(name)}
    names |= {dist.name for dist in lock.distributions if dist.kind == "git"}
    names |= {axis for axis, value in cell.items() if lock.get(axis) and not is_version(value)}
    own = {dist.name for dist in lock.distributions if _is_own(dist)}
    return sorted(names | own if len(own) > len(paths) else names)


def _is_own(dist: Distribution) -> bool:
    return dist.url.startswith(SNAPSHOT)


def _joined(passes: Sequence[Entry]) -> tuple[Lock, list[Entry], list[str]]:
    """Return one lock for these cells, the cells that it suits, and a sentence for each case that it does not."""
    locks = [(entry, entry.probe.lock) for entry in passes if entry.probe and entry.probe.lock]
    first = locks[0][1]
    distributions: dict[str, Distribution] = {}
    builds, overridden = dict(first.builds), set(first.overridden)
    included, caveats = [], {}
    for entry, lock in locks:
        conflicts = [
            f"{dist.name} {dist.version}"
            for dist in lock.distributions
            if distributions.get(dist.name, dist).version != dist.version
        ]
        if minor_of(lock.python) != minor_of(first.python):
            conflicts = [f"Python {minor_of(lock.python)}"]
        elif lock.platform != first.platform:
            conflicts = [lock.platform]
        if conflicts:
            caveats[entry.case] = (
                f"The command is not for {entry.case}, which passed with {first_few(conflicts, 3)}."
            )
            continue
        included.append(entry)
        distributions.update((dist.name, dist) for dist in lock.distributions)
        builds.update(lock.builds)
        overridden.update(lock.overridden)
    joined = replace(
        first,
        distributions=tuple(distributions.values()),
        builds=builds,
        overridden=tuple(sorted(overridden)),
    )
    return joined, included, list(caveats.values())
