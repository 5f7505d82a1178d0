"""Environments that are part one probe's and part another's."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from email.parser import HeaderParser
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.jobs.prober import Prober
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.finding import Culprit, Mark, Step
from orchestrator.model.lock import Distribution, Lock, moves
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.signature import Signature
from orchestrator.model.versions import as_version

VARIABLE = "$"
"""Starts the name of a difference that is an environment variable."""
Needs = dict[str, list[Requirement]]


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


def mark_of(probe: Probe, target: Signature, expect: str | None) -> Mark:
    if probe.outcome is Outcome.PASS:
        return Mark.GOOD
    found = probe.signature if probe.outcome is Outcome.FAIL else None
    return (
        Mark.BAD
        if found and (found.matches(expect) if expect else found.mark == target.mark)
        else Mark.UNKNOWN
    )


class Mixes:
    """A mix is the set of differences that is taken from the bad side. The rest comes from the good one."""

    def __init__(self, prober: Prober, good: tuple[Cell, Probe], bad: tuple[Cell, Probe]) -> None:
        self._prober = prober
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
        built = [name for name, dist in chosen.items() if dist.kind != "wheel"]
        return replace(
            cell, values=values, variables=variables, as_of=side(built[0]).as_of if built else None
        )

    def probe(self, mix: Set[str], repeat: int = 0) -> Probe:
        return self._prober.probe(self.cell(mix), repeat)

    def test(self, mix: Set[str], repeat: int = 0) -> Mark:
        probe = self.probe(mix, repeat)
        mark = (
            mark_of(probe, self.target, self.cells[1].case.expect)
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

    def close(self, mix: Set[str]) -> set[str]:
        """With all that the metadata says must move too."""
        return self._close(mix, strict=True)

    def bundle(self, mix: Set[str]) -> set[str]:
        """With what cannot be had apart from it: new dependencies, and those it pins exactly."""
        return self._close(mix, strict=False)

    def leader(self, group: Iterable[str]) -> str:
        """Which of the packages that only move together is to blame."""
        names = list(group)
        on_stack = [name for name in self.suspects() if name in names]
        needed = {canonicalize_name(one.name) for name in names for one in self._needs[1].get(name, ())}
        return [*on_stack, *(name for name in names if name not in needed), *names][0]

    def _close(self, mix: Set[str], *, strict: bool) -> set[str]:
        closed = set(mix)
        while True:
            chosen, more = self._chosen(closed), set[str]()
            for name in chosen:
                for need in self._needs[name in closed].get(name, ()):
                    other = canonicalize_name(need.name)
                    have = as_version(chosen[other].version) if other in chosen else None
                    unmet = other not in chosen or (
                        have is not None and not need.specifier.contains(have, True)
                    )
                    exact = any(one.operator == "==" and "*" not in one.version for one in need.specifier)
                    if (
                        unmet
                        and (strict or exact or other not in chosen)
                        and (name in closed) != (other in closed)
                    ):
                        more |= {name, other} & self.differences.keys()
            if more <= closed:
                return closed
            closed |= more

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
            _requirements(self._prober.read(probe, ["*.dist-info/METADATA"]), lock)
            for probe, lock in zip(self.probes, self.locks, strict=True)
        )
        return good, bad


def _requirements(files: Mapping[str, str], lock: Lock) -> Needs:
    python = {"python_full_version": lock.python, "python_version": lock.python.rsplit(".", 1)[0]}
    declared: Needs = {}
    for text in files.values():
        fields = HeaderParser().parsestr(text)
        parsed = declared[canonicalize_name(fields.get("Name", ""))] = []
        for line in fields.get_all("Requires-Dist", []):
            try:
                parsed.append(Requirement(line))
            except InvalidRequirement:
                continue
    asked = [
        (canonicalize_name(one.name), extra)
        for needs in declared.values()
        for one in needs
        for extra in one.extras
        if not one.marker or one.marker.evaluate({**python, "extra": ""})
    ]
    return {
        name: [
            one
            for one in needs
            if not one.marker
            or any(
                one.marker.evaluate({**python, "extra": extra})
                for extra in ("", *(extra for owner, extra in asked if owner == name))
            )
        ]
        for name, needs in declared.items()
    }
