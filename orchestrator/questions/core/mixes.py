"""Mixes: environments with some packages from a passing probe, and the rest from a failing one."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.cell import ABSENT, VARIABLE, Cell
from orchestrator.model.finding import Culprit
from orchestrator.model.lock import Distribution, Lock, moves
from orchestrator.model.trial import TrialResult
from orchestrator.model.versions import as_version, minor_of
from orchestrator.questions.core.cells import extras_asked, frozen, on_torch_build, value_of
from orchestrator.questions.core.context import Context


@dataclass(frozen=True)
class Needs:
    """What the distributions of an environment say that they need."""

    required: dict[str, list[Requirement]]
    """Those that apply on this Python, with the extras that other distributions ask for."""
    mentioned: dict[str, set[str]]
    """Only names, including those behind any marker or extra."""


class Mixes:
    """The differences between two runs. A mix is the set of them that is taken from the bad side."""

    def __init__(
        self, context: Context, good: TrialResult, bad: TrialResult, moved_back: Sequence[str] = ()
    ) -> None:
        self._context = context
        self.ends = good, bad
        self.moved_back = moved_back
        """If the bad side is an attempt at a way out, the packages that it has moved, latest first."""
        self.cells = good.cell, bad.cell
        self.locks = good.lock, bad.lock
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
        self.results = {frozenset[str](): good, frozenset(self.differences): bad}
        """The mixes that have run, for whichever symptom."""

    def cell(self, mix: Set[str]) -> Cell:
        def side(name: str) -> Cell:
            return self.cells[name in mix]

        chosen = self._chosen(mix)
        cell = frozen(self.cells[1], chosen.values())
        values = {axis: value for axis, value in cell.values.items() if axis in cell.case.params} | cell.tools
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
        if cell.tools:
            as_of = self.cells[1].as_of  # An earlier day may not have the pinned tools yet.
        # What was built for lack of a wheel for one Python may have a wheel for the other.
        elsewhere = {name for name in built if "python" in self.differences and side(name) is not interpreter}
        files = {name: file for name, file in cell.wheels.items() if name not in elsewhere}
        cell = replace(cell, values=values, variables=variables, as_of=as_of, wheels=files)
        return on_torch_build(cell, self.locks["torch" in mix])

    def lock(self, mix: Set[str]) -> Lock:
        """Return the lock that a mix should resolve to."""
        return replace(self.locks["torch" in mix], distributions=tuple(self._chosen(mix).values()))

    def outwards(self, names: Iterable[str]) -> list[str]:
        """Return these packages, then what they depend on in either lock, and so on."""
        good, bad = (needs.mentioned for needs in self.needs)
        return outwards(names, {name: good.get(name, set()) | bad.get(name, set()) for name in good | bad})

    def close(self, mix: Set[str]) -> set[str]:
        """Add all that the metadata says must move too."""
        return self._close(mix, strict=True)

    def close_backwards(self, undone: Set[str]) -> set[str]:
        """Do as `close` does, for differences that are put back in the bad environment."""
        closed = set(undone)
        while more := set(self._torn(self.differences.keys() - closed, strict=True)) - closed:
            closed |= more
        return closed

    def bundle(self, mix: Set[str]) -> set[str]:
        """Add what cannot be had apart from the mix: its new dependencies, and those that it pins exactly."""
        return self._close(mix, strict=False)

    def is_pinned(self, name: str) -> bool:
        """Return whether an exact pin ties its releases to those of another difference."""
        return any(
            is_exact(need) and name in pair and pair <= self.differences.keys()
            for needs in self.needs
            for owner, required in needs.required.items()
            for need in required
            if (pair := {owner, canonicalize_name(need.name)})
        )

    def droppers(self, name: str) -> list[str]:
        """Return the packages that brought this one, directly or through others that are gone, and no longer do."""
        if self.locks[1].get(name) or self.dependants(name)[1]:
            return []
        gone = {
            other: set(self.dependants(other)[0])
            for other in self.differences
            if not self.locks[1].get(other)
        }
        owners = [owner for owner in outwards([name], gone) if owner not in gone]
        return owners if self.differences.keys() >= set(owners) else []

    def owners(self, module_or_program: str) -> list[str]:
        """Return the packages that have this on the good side. Of a module they have the longest part that any has."""
        records = self._context.read(self.ends[0].probe, ["*.dist-info/RECORD"])
        parts = module_or_program.split(".")
        for path in ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1)):
            listed = re.compile(
                rf'^"?(?:{re.escape(path)}[./]|(?:\.\./)+bin/{re.escape(path)},)', re.MULTILINE
            )
            if found := [file for file, text in records.items() if listed.search(text)]:
                return sorted(canonicalize_name(file.partition("-")[0]) for file in found)
        return []

    def dependants(self, name: str) -> tuple[list[str], list[str]]:
        """Return the packages that require this one, on each side."""
        good, bad = (
            [
                owner
                for owner, required in sorted(needs.required.items())
                if owner in lock.versions and any(canonicalize_name(need.name) == name for need in required)
            ]
            for needs, lock in zip(self.needs, self.locks, strict=True)
        )
        return good, bad

    def topmost(self, names: Sequence[str]) -> list[str]:
        """Return those of these packages that none of the others requires."""
        required = self.needs[1].required
        needed = {canonicalize_name(need.name) for name in names for need in required.get(name, ())}
        return [name for name in names if name not in needed]

    def _close(self, mix: Set[str], *, strict: bool) -> set[str]:
        closed = set(mix)
        while more := set(self._torn(closed, strict=strict)) - closed:
            closed |= more
        return closed

    def _torn(self, mix: Set[str], *, strict: bool) -> Iterator[str]:
        """Yield the differences at both ends of each need that this mix leaves unmet."""
        chosen, changed = self._chosen(mix), self.differences.keys()

        def torn(name: str, other: str) -> Set[str]:
            # What is the same on both sides goes with either, so only a difference can tear.
            return {name, other} if {name, other} <= changed and (name in mix) != (other in mix) else set()

        for name in chosen:
            if name in self._bound_to_python[name in mix]:
                yield from torn(name, "python")
            for need in self.needs[name in mix].required.get(name, ()):
                other = canonicalize_name(need.name)
                have = as_version(chosen[other].version) if other in chosen else None
                wrong = have is not None and not need.specifier.contains(have, True)
                if other not in chosen or (wrong and (strict or is_exact(need))):
                    yield from torn(name, other)

    def is_starved(self, mix: Set[str]) -> bool:
        """Return whether a package lacks a dependency here, and has already failed to import without one."""
        broken = (
            tried
            for tried, run in self.results.items()
            if any(
                error.text.startswith("ModuleNotFoundError") for error in run.observation.failures.values()
            )
        )
        lacking = self._lacking(mix)
        return bool(lacking) and any(set() < self._lacking(tried) <= lacking for tried in broken)

    def _lacking(self, mix: Set[str]) -> set[str]:
        """Return the packages from the bad side whose new dependencies this mix leaves out."""
        left_out = {name for name, change in self.differences.items() if not (change.good or name in mix)}
        required = self.needs[1].required if left_out else {}
        return {
            name
            for name in mix
            if any(canonicalize_name(need.name) in left_out for need in required.get(name, ()))
        }

    def needs_a_build(self, mix: Set[str]) -> bool:
        """Return whether a wheel would have to be built for another Python, which is a difference of its own."""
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
            *(dist for dist in good.distributions if dist.name not in mix),
            *(dist for dist in bad.distributions if dist.name in mix),
        ]
        return {dist.name: dist for dist in sorted(chosen, key=lambda dist: dist.name)}

    def is_faithful(self, mix: frozenset[str]) -> bool:
        """Return whether a mix ran with the right files. A wheel from an address does not come back by version."""
        probe = self.results[mix].probe
        for name, wanted in self._chosen(mix).items():
            got, origin = probe.lock.get(name) if probe.lock else None, self.locks[name in mix]
            if got and probe.lock and probe.lock.python == origin.python and got.hash != wanted.hash:
                return False
        return True

    @cached_property
    def needs(self) -> tuple[Needs, Needs]:
        good, bad = (
            read_needs(
                self._context.read(end.probe, ["*.dist-info/METADATA"]).values(),
                end.lock.python,
                extras_asked(end.cell),
            )
            for end in self.ends
        )
        return good, bad

    @cached_property
    def _bound_to_python(self) -> tuple[set[str], set[str]]:
        """Return the wheels of each side that have no counterpart for the Python of the other."""
        if "python" not in self.differences:
            return set(), set()

        def bound(dist: Distribution, python: str) -> bool:
            releases = self._context.lab.releases(dist.name) if dist.kind == "wheel" else ()
            release = next((found for found in releases if found.version == as_version(dist.version)), None)
            return release is not None and not release.wheels(python, self._context.lab.platforms)

        good, bad = (
            {dist.name for dist in own.distributions if bound(dist, other.python)}
            for own, other in (self.locks, self.locks[::-1])
        )
        return good, bad


def read_needs(metadata: Iterable[str], python: str, extras: Mapping[str, set[str]]) -> Needs:
    """Read the texts of METADATA files. `extras` are those that the user asks for."""
    declared: dict[str, list[Requirement]] = {}
    for text in metadata:
        fields = HeaderParser().parsestr(text)
        parsed = declared[canonicalize_name(fields.get("Name", ""))] = []
        for line in fields.get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                parsed.append(Requirement(line))

    def applies(need: Requirement, extras: Iterable[str] = ()) -> bool:
        setting = {"python_full_version": python, "python_version": minor_of(python)}
        with suppress(ValueError):
            return not need.marker or any(
                need.marker.evaluate({**setting, "extra": extra}) for extra in ("", *extras)
            )
        return False

    asked = {name: set(some) for name, some in extras.items()}
    for needs in declared.values():
        for need in filter(applies, needs):
            asked.setdefault(canonicalize_name(need.name), set()).update(need.extras)
    return Needs(
        {
            name: [need for need in needs if applies(need, asked.get(name, ()))]
            for name, needs in declared.items()
        },
        {name: {canonicalize_name(need.name) for need in needs} for name, needs in declared.items()},
    )


def is_exact(need: Requirement) -> bool:
    return any(term.operator == "==" and "*" not in term.version for term in need.specifier)


def outwards(start: Iterable[str], mentioned: Mapping[str, set[str]]) -> list[str]:
    """Return these names, then what they depend on, and so on."""
    found = list(dict.fromkeys(start))
    for name in found:
        found += sorted(mentioned.get(name, set()).difference(found))
    return found
