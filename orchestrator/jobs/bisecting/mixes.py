"""Environments that are part one probe's and part another's."""

import re
from collections.abc import Collection, Iterable, Iterator, Set
from dataclasses import replace
from functools import cached_property

from packaging.utils import canonicalize_name

from orchestrator.jobs.bisecting.hollow import weighed
from orchestrator.jobs.bisecting.needs import Needs, is_exact, outwards, read_needs
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.finding import Culprit, Mark, Step
from orchestrator.model.lock import Distribution, Lock, moves
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT, merged, name_of
from orchestrator.model.signature import Signature
from orchestrator.model.versions import as_version
from orchestrator.runner.runner import Runner

VARIABLE = "$"
"""Starts the name of a difference that is an environment variable."""


def value_of(dist: Distribution) -> str:
    """The axis value that gives this distribution again."""
    return dist.url if dist.kind == "git" or dist.url.startswith(SNAPSHOT) else dist.version


def frozen(cell: Cell, distributions: Iterable[Distribution]) -> Cell:
    """The cell with exactly these files in place of its packages."""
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
    return replace(cell, values=settings, extra=(), frozen=tuple(lines), wheels=wheels, prefer={})


def loosened(cell: Cell, lock: Lock, pinned: Collection[str] = ()) -> Cell:
    """The packages of a lock, free to move as far as a change to one of them requires."""
    cell = _on_build(frozen(cell, lock.distributions), lock)
    movable = {dist.name: dist.version for dist in lock.distributions if value_of(dist) == dist.version}
    exact = [line for line in cell.frozen or () if name_of(line) not in movable or name_of(line) in pinned]
    case = replace(cell.case, requirements=(), constraints=())
    return replace(cell, case=case, frozen=None, extra=merged(list(movable), exact), prefer=movable)


def _on_build(cell: Cell, lock: Lock) -> Cell:
    """A build of torch that only a pin's `+cpu` asked for would be lost along with that pin."""
    torch = lock.get("torch")
    return cell.at("cuda", lock.cuda) if torch and lock.cuda and "+" in torch.version else cell


def same_failure(found: Signature | None, target: Signature, expect: str | None) -> bool:
    return found is not None and (found.matches(expect) if expect else found.mark == target.mark)


def mark_of(probe: Probe, target: Signature, expect: str | None) -> Mark:
    if probe.outcome is Outcome.PASS:
        return Mark.GOOD
    same = probe.outcome is Outcome.FAIL and same_failure(probe.signature, target, expect)
    return Mark.BAD if same else Mark.UNKNOWN


class Mixes:
    """A mix is the set of differences that is taken from the bad side. The rest comes from the good one."""

    def __init__(self, runner: Runner, good: tuple[Cell, Probe], bad: tuple[Cell, Probe]) -> None:
        self._runner = runner
        self.cells, self.probes = (good[0], bad[0]), (good[1], bad[1])
        assert good[1].lock and bad[1].lock and bad[1].signature
        self.locks = good[1].lock, bad[1].lock
        self.target = bad[1].signature
        self.steps: list[Step] = []
        self.errors = False
        installed = {dist.name for lock in self.locks for dist in lock.distributions}
        self.differences = {
            move.name: Culprit(move.name, move.before, move.after)
            for move in moves(*self.locks)
            if move.name in installed or move.name in ("python", "image")
        }
        if "image" in self.differences:
            self.differences.pop("python", None)
        before, after = (cell.variables for cell in self.cells)
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) != after.get(name):
                self.differences[VARIABLE + name] = Culprit(
                    VARIABLE + name, before.get(name), after.get(name)
                )

    def cell(self, mix: Set[str]) -> Cell:
        def side(name: str) -> Cell:
            return self.cells[name in mix]

        chosen = self._chosen(mix)
        cell = frozen(self.cells[1], chosen.values())
        values = {axis: value for axis, value in cell.values.items() if axis in cell.case.params}
        interpreter = side("image" if "image" in self.differences else "python")
        for axis, source in [("python", interpreter), ("image", interpreter), ("cuda", side("torch"))]:
            if axis in source.values:
                values[axis] = source.values[axis]
        # Shown as the cell, and no different from what is frozen.
        values |= {
            name: dist.version
            for name, dist in chosen.items()
            if name in mix and value_of(dist) == dist.version
        }
        values |= {name: ABSENT for name in mix if self.locks[0].get(name) and name not in chosen}
        names = self.cells[0].variables.keys() | self.cells[1].variables.keys()
        variables = {
            name: value
            for name in sorted(names)
            if (value := side(VARIABLE + name).variables.get(name)) is not None
        }
        # The date matters only to what is built from source, which gets the tools of its own side.
        built = [name for name, dist in chosen.items() if dist.kind in ("sdist", "git")]
        as_of = side(built[0]).as_of if built else None
        cell = replace(cell, values=values, variables=variables, as_of=as_of)
        return _on_build(cell, self.locks["torch" in mix])

    def probe(self, mix: Set[str], repeat: int = 0) -> Probe:
        return self._runner.probe(self.cell(mix), repeat)

    def test(self, mix: Set[str], repeat: int = 0) -> Mark:
        if self._needs_a_build(mix):
            return Mark.UNKNOWN
        probe = self.probe(mix, repeat)
        mark = (
            mark_of(weighed(self._runner.store, probe, self.target), self.target, self.cells[1].case.expect)
            if self._is_faithful(mix, probe)
            else Mark.UNKNOWN
        )
        self.errors |= probe.outcome is Outcome.ERROR
        self.steps.append(Step(" + ".join(sorted(mix)) or "nothing", probe.id, mark, "cross"))
        return mark

    def holds(self, mix: Set[str], mark: Mark) -> bool:
        """Whether two more runs agree."""
        return all(self.test(mix, repeat) is mark for repeat in (1, 2))

    def suspects(self) -> list[str]:
        """Packages that the error names, then those on its stack from the inside out."""
        words = {canonicalize_name(word) for word in re.findall(r"[A-Za-z][\w-]*", self.target.text)}
        stack = [frame.distribution for frame in reversed(self.target.frames)]
        named = [name for name in self.differences if name in words]
        return [name for name in dict.fromkeys([*named, *stack]) if name in self.differences]

    def ranked(self) -> list[str]:
        """All the differences: the suspects, then outwards from the stack and the case's own requirements."""
        good, bad = (needs.mentioned for needs in self._needs)
        mentioned = {name: good.get(name, set()) | bad.get(name, set()) for name in good | bad}
        stack = [frame.distribution for frame in reversed(self.target.frames)]
        near = outwards(filter(None, [*self.suspects(), *stack]), mentioned)
        own = outwards(filter(None, map(name_of, self.cells[1].case.requirements)), mentioned)
        variables = [name for name in self.differences if name.startswith(VARIABLE)]
        order = dict.fromkeys([*self.suspects(), *variables, *near, *own, *self.differences])
        # Last, because much has to move with them.
        names = (name for name in order if name in self.differences)
        return sorted(names, key=lambda name: name in ("python", "image"))

    def close(self, mix: Set[str]) -> set[str]:
        """With all that the metadata says must move too."""
        return self._close(mix, strict=True)

    def close_backwards(self, undone: Set[str]) -> set[str]:
        """As `close`, for differences that are put back in the bad environment."""
        closed = set(undone)
        while more := set(self._torn(self.differences.keys() - closed, strict=True)) - closed:
            closed |= more
        return closed

    def bundle(self, mix: Set[str]) -> set[str]:
        """With what cannot be had apart from it: new dependencies, and those it pins exactly."""
        return self._close(mix, strict=False)

    def is_pinned(self, name: str) -> bool:
        """Whether an exact pin ties its releases to those of another difference."""
        return any(
            is_exact(need) and name in pair and pair <= self.differences.keys()
            for needs in self._needs
            for owner, required in needs.required.items()
            for need in required
            if (pair := {owner, canonicalize_name(need.name)})
        )

    def dependants(self, name: str) -> tuple[list[str], list[str]]:
        """On each side, the packages that require this one."""
        good, bad = (
            [
                f"{owner} {lock.versions[owner]}"
                for owner, required in sorted(needs.required.items())
                if owner in lock.versions and any(canonicalize_name(one.name) == name for one in required)
            ]
            for needs, lock in zip(self._needs, self.locks, strict=True)
        )
        return good, bad

    def leader(self, group: Iterable[str]) -> str:
        """Which of the packages that only move together is likeliest to be to blame."""
        names = list(group)
        on_stack = [name for name in self.suspects() if name in names]
        required = self._needs[1].required
        needed = {canonicalize_name(one.name) for name in names for one in required.get(name, ())}
        return [*on_stack, *(name for name in names if name not in needed), *names][0]

    def _close(self, mix: Set[str], *, strict: bool) -> set[str]:
        closed = set(mix)
        while more := set(self._torn(closed, strict=strict)) - closed:
            closed |= more
        return closed

    def _torn(self, mix: Set[str], *, strict: bool) -> Iterator[str]:
        """The differences at both ends of each need that this mix leaves unmet."""
        chosen, changed = self._chosen(mix), self.differences.keys()

        def torn(name: str, other: str) -> Set[str]:
            # What is the same on both sides goes with either, so only a difference can tear.
            return {name, other} if {name, other} <= changed and (name in mix) != (other in mix) else set()

        for name in chosen:
            if name in self._bound_to_python[name in mix]:
                yield from torn(name, "python")
            for need in self._needs[name in mix].required.get(name, ()):
                other = canonicalize_name(need.name)
                have = as_version(chosen[other].version) if other in chosen else None
                wrong = have is not None and not need.specifier.contains(have, True)
                if other not in chosen or (wrong and (strict or is_exact(need))):
                    yield from torn(name, other)

    def _needs_a_build(self, mix: Set[str]) -> bool:
        """A wheel that is built for another Python takes long, and is a difference of its own."""
        python = "python" in mix
        return any(
            name in self.differences
            and (name in mix) != python
            and name in self._bound_to_python[name in mix]
            for name in self._chosen(mix)
        )

    def _chosen(self, mix: Set[str]) -> dict[str, Distribution]:
        good, bad = self.locks
        chosen = [
            *(one for one in good.distributions if one.name not in mix),
            *(one for one in bad.distributions if one.name in mix),
        ]
        return {dist.name: dist for dist in sorted(chosen, key=lambda dist: dist.name)}

    def _is_faithful(self, mix: Set[str], probe: Probe) -> bool:
        """A wheel that came from an address, not from the index, does not come back by its version."""
        for name, wanted in self._chosen(mix).items():
            got, origin = probe.lock.get(name) if probe.lock else None, self.locks[name in mix]
            if got and probe.lock and probe.lock.python == origin.python and got.hash != wanted.hash:
                return False
        return True

    @cached_property
    def _needs(self) -> tuple[Needs, Needs]:
        good, bad = (
            read_needs(self._runner.read(probe, ["*.dist-info/METADATA"]).values(), lock.python)
            for probe, lock in zip(self.probes, self.locks, strict=True)
        )
        return good, bad

    @cached_property
    def _bound_to_python(self) -> tuple[set[str], set[str]]:
        """Of each side, the wheels that have no counterpart for the Python of the other."""
        if "python" not in self.differences:
            return set(), set()
        machine = min(self._runner.fleet.machines(), key=lambda one: one.kind != self.probes[1].kind)

        def bound(dist: Distribution, python: str) -> bool:
            releases = self._runner.catalog.releases(dist.name) if dist.kind == "wheel" else ()
            release = next((one for one in releases if one.version == as_version(dist.version)), None)
            return release is not None and not release.wheels(python, machine.platforms)

        good, bad = (
            {dist.name for dist in own.distributions if bound(dist, other.python)}
            for own, other in (self.locks, self.locks[::-1])
        )
        return good, bad
