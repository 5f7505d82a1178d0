"""The stacks on which no case fails, best first, and the commands that install them.

A stack has one value on each axis that is not a parameter.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.utils import canonicalize_name

from orchestrator.model.cell import ABSENT, SETTING_AXES, describe
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.phrases import counted, first_few, listed
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.run import About, Entry
from orchestrator.model.versions import is_version, minor_of, oldest_first
from orchestrator.report.cell_styles import State, state
from orchestrator.report.literals import HIDDEN
from orchestrator.report.publication import Table
from orchestrator.report.scrub import ELIDED
from orchestrator.report.text.plain_command import install_commands

_UNMEASURED = {State.SKIP, State.ERROR, State.NOT_RUN}
_Key = tuple[str, ...]


@dataclass(frozen=True)
class Stack:
    values: dict[str, str]
    proven: bool
    """Whether every case was measured on the stack. If not, it is only the newest on which nothing failed."""
    install: str | None
    caveats: tuple[str, ...]
    python: str
    platform: str
    beside: dict[str, str]
    """The versions of torch and the like that it has, and that are on no axis."""

    @property
    def title(self) -> str:
        if self.proven:
            return "Newest stack on which every case passes"
        return "Newest stack with no failure, though not fully measured"

    @property
    def shown(self) -> dict[str, str]:
        """Return its values, with the versions that matter even where they are on no axis."""
        return self.values | self.beside | {"python": self.values.get("python", self.python)}

    @property
    def instructions(self) -> str:
        """Say where to run the command."""
        place = f"in a new Python {self.python} environment on {self.platform}"
        if self.values.get("image", ABSENT) != ABSENT:
            place = "inside that image"
        return f"The command pins every package as it passed. Run it {place}."


@dataclass(frozen=True)
class BlockedStack:
    values: dict[str, str]
    cells: tuple[Entry, ...]
    """One of each case that rules the stack out."""

    @property
    def opening(self) -> str:
        return (
            f"The nearest is {describe(self.values)}, which is ruled out by"
            if self.values
            else "It is ruled out by"
        )

    @property
    def blockers(self) -> list[str]:
        return [f"{cell.case} ({state(cell).label})" for cell in self.cells]

    @property
    def sentence(self) -> str:
        return f"{self.opening} {listed(self.blockers)}."


@dataclass(frozen=True)
class _Evidence:
    """What one case says about a stack."""

    case: str
    cells: Sequence[Entry] = ()
    elsewhere: Mapping[str, str] | None = None
    """If the case never has some of the stack's values, its cells have these in their place."""

    @property
    def blocker(self) -> Entry | None:
        """Return a cell that rules the stack out."""
        return next((cell for cell in self.cells if state(cell) not in (State.PASS, *_UNMEASURED)), None)

    @property
    def missed(self) -> State | None:
        """Return why a cell that the matrix has was not measured."""
        return next((state(cell) for cell in self.cells if state(cell) in _UNMEASURED), None)

    @property
    def applies(self) -> bool:
        """Return whether its cells are on the stack itself, but for packages that the case does not use."""
        return bool(self.cells) and set((self.elsewhere or {}).values()) <= {ABSENT}


class _Case:
    def __init__(self, name: str, entries: Sequence[Entry], axes: Sequence[str]) -> None:
        self._name, self._axes = name, axes
        self.cells: dict[_Key, list[Entry]] = defaultdict(list)
        for entry in entries:
            self.cells[tuple(entry.cell[axis] for axis in axes)].append(entry)
        self._values = [{key[n] for key in self.cells} for n in range(len(axes))]
        self._partners: dict[tuple[int, ...], dict[_Key, list[_Key]]] = {}

    def evidence(self, key: _Key) -> _Evidence:
        """Return the case's cells on a stack. If it never has one of those values, return its best cells without it."""
        if key in self.cells:
            return _Evidence(self._name, self.cells[key])
        free = tuple(n for n, value in enumerate(key) if value not in self._values[n])

        def rest(whole: _Key) -> _Key:
            return tuple(value for n, value in enumerate(whole) if n not in free)

        if free not in self._partners:
            self._partners[free] = defaultdict(list)
            for other in self.cells:
                self._partners[free][rest(other)].append(other)
        found = [
            _Evidence(self._name, self.cells[other], {self._axes[n]: other[n] for n in free})
            for other in reversed(self._partners[free].get(rest(key), []))
        ]
        return min(
            found,
            key=lambda evidence: (bool(evidence.blocker), bool(evidence.missed)),
            default=_Evidence(self._name),
        )


def newest_stack(table: Table) -> Stack | None:
    """Return the best stack, or None if nothing passes or every stack has a failing, flaky or uninstallable cell."""
    return next(working_stacks(table), None)


def working_stacks(table: Table) -> Iterator[Stack]:
    """Yield the stacks that have a pass and no failure, newest first.

    One that has a cell which was skipped or not run comes after those that have none. A case that the matrix
    leaves out on a stack does not hold it back.
    """
    axes, every = _all_stacks(table)
    hopeful = {key: found for key, found in every.items() if not any(evidence.blocker for evidence in found)}
    tried = [
        key
        for key, found in hopeful.items()
        if _passes([evidence for evidence in found if not evidence.elsewhere])
    ]
    tried.sort(key=lambda key: sum(bool(evidence.missed) for evidence in hopeful[key]))

    values = partial(_values, table, axes)
    for key in tried:
        stack = _stack(values(key), hopeful[key], table)
        if key == tried[0]:
            others = []
            if newer := list(hopeful).index(key):
                others.append(
                    f"{counted(newer, 'newer stack')} had no failure either, but went partly unmeasured."
                )
            whole = next((candidate for candidate in tried if not _gaps(hopeful[candidate])), key)
            if whole != key:
                others.append(f"The newest on which every case passed is {describe(values(whole))}.")
            stack = replace(stack, caveats=(*stack.caveats, *others))
        yield stack


def blocked_stacks(table: Table) -> list[BlockedStack]:
    """Return the stacks that some case rules out: first those that install, then those with the fewest such cases."""
    axes, every = _all_stacks(table)
    blocked = [
        BlockedStack(_values(table, axes, key), cells)
        for key, found in every.items()
        if (cells := tuple(cell for evidence in found if (cell := evidence.blocker)))
    ]
    return sorted(
        blocked, key=lambda stack: (not all(cell.measured for cell in stack.cells), len(stack.cells))
    )


def _all_stacks(table: Table) -> tuple[list[str], dict[_Key, list[_Evidence]]]:
    """Return the axes of a stack, and what the cases say of each stack, newest first."""
    axes = _stack_axes(table)
    cases = [_Case(name, table.cases.get(name, []), axes) for name in table.run.cases | table.cases]
    keys = list(dict.fromkeys(key for case in cases for key in case.cells))
    ranks = [_ranks(axis, [*table.run.axes[axis], *(key[n] for key in keys)]) for n, axis in enumerate(axes)]
    keys.sort(key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)], reverse=True)
    return axes, {key: [case.evidence(key) for case in cases] for key in keys}


def _values(table: Table, axes: Sequence[str], key: _Key) -> dict[str, str]:
    return {axis: key[axes.index(axis)] for axis in table.run.axes if axis in axes}


def _stack(values: dict[str, str], found: Sequence[_Evidence], table: Table) -> Stack:
    run, gaps = table.run, _gaps(found)
    passes = _passes(
        sorted(
            (evidence for evidence in found if evidence.applies),
            key=lambda evidence: bool(evidence.elsewhere),
        )
    )
    install = installation(passes, run.cases)
    caveats = [f"Not measured on it: {listed(gaps)}."] if gaps else []
    caveats += [
        f"{evidence.case} ran without {listed(list(evidence.elsewhere))}."
        for evidence in found
        if evidence.applies and evidence.elsewhere and not evidence.missed
    ]
    if any(entry.stale for entry in passes):
        caveats.append("It passed in an earlier run. The shard that has it is missing from this one.")
    elif run.shard:
        caveats.append("Some shards of this run are missing.")
    if run.part:
        caveats.append("Only part of the matrix has been run.")
    proven = not (gaps or run.shard or run.part)
    caveats += install.caveats
    beside = {name: version for name, version in install.lock.asked_about.items() if name not in values}
    beside.pop("python", None)
    python, platform = minor_of(install.lock.python), install.lock.platform
    return Stack(values, proven, install.command, tuple(caveats), python, platform, beside)


def _passes(found: Sequence[_Evidence]) -> list[Entry]:
    return [cell for evidence in found for cell in evidence.cells if state(cell) is State.PASS]


def _gaps(found: Sequence[_Evidence]) -> list[str]:
    """Name each case that was not measured on a stack, with the reason."""

    def reason(evidence: _Evidence) -> str:
        if evidence.missed:
            return evidence.missed.label
        return f"it passes with {describe(evidence.elsewhere)}" if evidence.elsewhere else "no such cell"

    return [
        f"{evidence.case} ({reason(evidence)})"
        for evidence in found
        if evidence.missed or not evidence.applies
    ]


def _stack_axes(table: Table) -> list[str]:
    """Return the package axes and then the setting axes.

    Case parameters are left out. A run does not say which axes are parameters, so they are recognised by being in
    no lock.
    """
    entries = table.run.entries
    shared = [axis for axis in table.run.axes if all(axis in entry.cell for entry in entries)]
    locks = [entry.probe.lock for entry in entries if entry.probe and entry.probe.lock]

    def is_package(axis: str) -> bool:
        name = canonicalize_name(axis)
        return set(table.run.axes[axis]) == {ABSENT} or any(name in lock.versions for lock in locks)

    packages = [axis for axis in shared if axis not in SETTING_AXES and is_package(axis)]
    return [*packages, *(axis for axis in shared if axis in SETTING_AXES)]


def _ranks(axis: str, values: list[str]) -> dict[str, int]:
    # Builds and sets of variables have no age, so the one that the matrix lists first is preferred.
    order = list(dict.fromkeys(values))[::-1] if axis in ("cuda", "env") else oldest_first(values)
    return {value: rank for rank, value in enumerate(order)}


@dataclass(frozen=True)
class Installation:
    """The command that installs what some cells passed on.

    It pins the whole lock. Pins for the axes alone would leave out what `when` adds, would not resolve past an
    overridden bound, and would let every other package move on to a release that was never run.
    """

    command: str | None
    caveats: tuple[str, ...]
    lock: Lock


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
    return Installation(command or None, tuple(caveats), lock)


def _command(lock: Lock, cells: Sequence[Entry], paths: Sequence[str]) -> str:
    axes = list(cells[0].cell)
    axes_first = sorted(
        (dist for dist in lock.distributions if not _is_own(dist)),
        key=lambda dist: axes.index(dist.name) if dist.name in axes else len(axes),
    )
    installer = ["pip", "install"] if lock.image else ["uv", "pip", "install"]
    # Where a lock may depart from what its packages declare, the installer must not check it.
    departs = (
        lock.overridden or lock.image or lock.builds or any(ABSENT in entry.cell.values() for entry in cells)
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
    names |= {dist.name for dist in lock.distributions if dist.kind == "git" or dist.commit}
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
