"""A project's bounds, in words and in JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.model.finding import Bound, Tested
from orchestrator.model.phrases import counted, first_few, listed
from orchestrator.model.versions import minor_of

BOUND_HEADINGS = ("package", "declared", "oldest passing", "newest passing", "not run between", "verdict")


def bounds_headline(bounds: Sequence[Bound]) -> str:
    untrue = [bound.name for bound in bounds if not bound.holds]
    if len(untrue) > 1:
        return f"The declared ranges of {listed(untrue)} are untrue."
    return (
        f"The declared range of {untrue[0]} is untrue." if untrue else "No declared range was seen to fail."
    )


def bound_rows(bounds: Sequence[Bound]) -> list[tuple[str, ...]]:
    return [
        (
            bound.name,
            bound.declared or "any",
            bound.oldest_passing or "",
            bound.newest_passing or "",
            counted(len(bound.not_run), "release") if bound.not_run else "none",
            "holds" if bound.holds else f"untrue: should be {bound.corrected}",
        )
        for bound in bounds
    ]


def bound_facts(bounds: Sequence[Bound]) -> Iterator[tuple[str, str]]:
    """Yield what lies just past each bound, and what else a reader of the table should know."""
    pythons = {tested.python for bound in bounds for tested in (*bound.passing, *bound.failing)}
    for bound in bounds:
        oldest, newest = bound.passing[0], bound.passing[-1]
        below, above = _beside(bound)
        inside = [
            tested
            for tested in bound.failing
            if Version(oldest.version) < Version(tested.version) < Version(newest.version)
        ]
        for tested in filter(None, [*below, *inside, *above]):
            python = f", on Python {minor_of(tested.python)}" if tested.python and len(pythons) > 1 else ""
            yield (
                "fails" if tested in bound.failing else "not tested",
                f"{bound.name} {tested.version}{python}: {tested.text}",
            )
        allowed = [
            tested.version
            for tested in bound.untested
            if tested.version in SpecifierSet(bound.declared) and tested not in (*below, *above)
        ]
        if allowed:
            yield "not tested", f"{bound.name} {first_few(allowed)}, which the project allows"
        for tested in bound.passing:
            if tested.text and (tested in (oldest, newest) or tested.version in SpecifierSet(bound.declared)):
                yield "passes", f"{bound.name} {tested.version}, {tested.text}"


def bound_json(bound: Bound) -> dict[str, Any]:
    ends = {
        "oldest_passing": bound.oldest_passing,
        "newest_passing": bound.newest_passing,
        "holds": bound.holds,
    }
    return {"name": bound.name, "declared": bound.declared, **ends, **asdict(bound)}


def _beside(bound: Bound) -> tuple[list[Tested], list[Tested]]:
    """Return, for each side, the nearest release that did not pass and the nearest that failed."""
    others = sorted((*bound.failing, *bound.untested), key=lambda tested: Version(tested.version))
    below = [
        tested for tested in reversed(others) if Version(tested.version) < Version(bound.passing[0].version)
    ]
    above = [tested for tested in others if Version(tested.version) > Version(bound.passing[-1].version)]
    first, second = (
        list(dict.fromkeys([*side[:1], *[tested for tested in side if tested in bound.failing][:1]]))
        for side in (below, above)
    )
    return first, second
