"""This puts a project's bounds into words and into JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.model.finding import Bound, Tested
from orchestrator.model.phrases import counted, first_few, listed

BOUND_HEADINGS = ("package", "declared", "oldest passing", "newest passing", "not run between", "verdict")


def bounds_headline(bounds: Sequence[Bound]) -> str:
    untrue = [one.name for one in bounds if not one.holds]
    if len(untrue) > 1:
        return f"The declared ranges of {listed(untrue)} are untrue."
    return (
        f"The declared range of {untrue[0]} is untrue." if untrue else "No declared range was seen to fail."
    )


def bound_rows(bounds: Sequence[Bound]) -> list[tuple[str, ...]]:
    return [
        (
            one.name,
            one.declared or "any",
            one.oldest_passing or "",
            one.newest_passing or "",
            counted(len(one.not_run), "release") if one.not_run else "none",
            "holds" if one.holds else f"untrue: should be {one.corrected}",
        )
        for one in bounds
    ]


def bound_facts(bounds: Sequence[Bound]) -> Iterator[tuple[str, str]]:
    """Yield what lies just past each bound, and what else a reader of the table should know."""
    for bound in bounds:
        oldest, newest = bound.passing[0], bound.passing[-1]
        below, above = _beside(bound)
        inside = [
            one
            for one in bound.failing
            if Version(oldest.version) < Version(one.version) < Version(newest.version)
        ]
        for one in filter(None, [*below, *inside, *above]):
            yield "fails" if one in bound.failing else "not tested", f"{bound.name} {one.version}: {one.text}"
        allowed = [
            one.version
            for one in bound.untested
            if one.version in SpecifierSet(bound.declared) and one not in (*below, *above)
        ]
        if allowed:
            yield "not tested", f"{bound.name} {first_few(allowed)}, which the project allows"
        for one in bound.passing:
            if one.text and (one in (oldest, newest) or one.version in SpecifierSet(bound.declared)):
                yield "passes", f"{bound.name} {one.version}, {one.text}"


def bound_json(bound: Bound) -> dict[str, Any]:
    ends = {
        "oldest_passing": bound.oldest_passing,
        "newest_passing": bound.newest_passing,
        "holds": bound.holds,
    }
    return {"name": bound.name, "declared": bound.declared, **ends, **asdict(bound)}


def _beside(bound: Bound) -> tuple[list[Tested], list[Tested]]:
    """Return, for each side, the nearest release that did not pass and the nearest that failed."""
    others = sorted((*bound.failing, *bound.untested), key=lambda one: Version(one.version))
    below = [one for one in reversed(others) if Version(one.version) < Version(bound.passing[0].version)]
    above = [one for one in others if Version(one.version) > Version(bound.passing[-1].version)]
    first, second = (
        list(dict.fromkeys([*side[:1], *[one for one in side if one in bound.failing][:1]]))
        for side in (below, above)
    )
    return first, second
