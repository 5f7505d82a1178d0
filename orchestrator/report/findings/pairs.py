"""This assembles the finding of a search over two packages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from orchestrator.investigate.trials import TrialResult
from orchestrator.investigate.which_pairs import Mapped
from orchestrator.model.finding import Finding, Mark, Step, Verdict
from orchestrator.model.observation import Symptom
from orchestrator.model.outcome import Outcome
from orchestrator.model.pair_map import PairMap, PairResult
from orchestrator.model.specifiers import pin
from orchestrator.report.findings.parts import cause_of, held_fixed
from orchestrator.search.frontier import Point
from orchestrator.search.oracle import judge
from orchestrator.store.store import new_id


def pairs_finding(mapped: Mapped) -> Finding:
    pairs = mapped.pairs
    groups, old = _failures(mapped)
    leads = [group[0] for group in groups]
    pair_map = None if mapped.flaky else _pair_map(mapped, leads)
    marks = {point: _mark(leads, result) for point, result in mapped.ran.items()}
    good, bad = _nearest_pair(mapped, marks)
    result, reason = _verdict(mapped, leads, set(marks.values()))
    causes = [cause_of(group, None, result) for group in groups]
    locks = [one.probe.lock for one in mapped.ran.values() if one.probe.lock]
    held = [held_fixed(locks[0], lock).items() for lock in locks]
    ways = tuple(_ways_out(mapped, leads)) if result.answered else ()
    return Finding(
        id=new_id(),
        case=pairs.base.case.name,
        result=result,
        created=datetime.now(UTC),
        axis=pairs.first.name,
        reason=reason,
        incomplete=any(one.probe.outcome is Outcome.ERROR for one in mapped.ran.values()),
        signature=causes[0].signature if causes else None,
        ways_out=ways,
        values=pairs.first.values,
        yanked=pairs.first.yanked,
        steps=tuple(
            Step(_name(mapped, point), one.probe.id, _mark(leads, one), one.phase)
            for point, one in (*mapped.ran.items(), *mapped.repeats.items())
        ),
        good_probe=good.probe.id if good else None,
        bad_probe=bad.probe.id if bad else None,
        held={
            name: value
            for name, value in (held[0] if held else ())
            if all((name, value) in one for one in held)
        },
        policy=f"{pairs.base.as_of:%Y-%m-%d}" if pairs.base.as_of else "era" if pairs.eras else "today",
        notes=tuple(_notes(mapped)),
        failures=tuple(causes),
        already_failing=old,
        pairs=pair_map,
    )


def _name(mapped: Mapped, point: Point) -> str:
    first, second = mapped.pairs.first, mapped.pairs.second
    return f"{first.name} {first.values[point[1]]} with {second.name} {second.values[point[0]]}"


def _mark(leads: Sequence[Symptom], result: TrialResult) -> Mark:
    if leads:
        return judge(leads[0], result.observation).mark
    return Mark.GOOD if result.probe.outcome is Outcome.PASS else Mark.UNKNOWN


def _failures(mapped: Mapped) -> tuple[list[list[Symptom]], tuple[str, ...]]:
    """Return the symptoms that come and go together, the main ones first; and the tests that never pass."""
    groups: dict[tuple[Mark, ...], list[Symptom]] = {}
    for symptom in mapped.symptoms:
        marks = tuple(judge(symptom, one.observation).mark for one in mapped.ran.values())
        groups.setdefault(marks, []).append(symptom)
    old = [one for marks, group in groups.items() for one in group if one.check and Mark.GOOD not in marks]
    sizes = Counter(mapped.like.values())

    def rank(group: list[Symptom]) -> tuple[bool, int]:
        failing = (size for at, size in sizes.items() if _mark(group, mapped.ran[at]) is Mark.BAD)
        return not any(one.expect for one in group), -sum(failing)

    kept = [sorted(group, key=lambda one: not one.expect) for group in groups.values() if group[0] not in old]
    return sorted(kept, key=rank), tuple(dict.fromkeys(one.check for one in old))


def _result(leads: Sequence[Symptom], result: TrialResult) -> PairResult:
    marks = list(enumerate(judge(lead, result.observation).mark for lead in leads))
    fails, passes = (tuple(at for at, mark in marks if mark is wanted) for wanted in (Mark.BAD, Mark.GOOD))
    return PairResult(result.probe.outcome, fails, passes)


def _pair_map(mapped: Mapped, leads: Sequence[Symptom]) -> PairMap:
    first, second = mapped.pairs.first, mapped.pairs.second
    of_runs = {point: _result(leads, result) for point, result in mapped.ran.items()}
    results = {PairResult(Outcome.UNINSTALLABLE): 0}

    def place(point: Point) -> int:
        if point not in mapped.like:
            return 0
        return results.setdefault(of_runs.get(point) or of_runs[mapped.like[point]], len(results))

    rows = tuple(
        tuple(place((row, column)) for column in range(len(first.values)))
        for row in range(len(second.values))
    )
    known = tuple(sorted({*mapped.ran, *mapped.conflicts}))
    return PairMap(first.name, second.name, first.values, second.values, tuple(results), rows, known)


def _nearest_pair(mapped: Mapped, marks: dict[Point, Mark]) -> tuple[TrialResult | None, TrialResult | None]:
    """Return a passing and a failing run that lie close together."""
    good, bad = (
        [point for point, mark in marks.items() if mark is wanted] for wanted in (Mark.GOOD, Mark.BAD)
    )
    apart = ((abs(one[0] - other[0]) + abs(one[1] - other[1]), other, one) for one in good for other in bad)
    if nearest := min(apart, default=None):
        return mapped.ran[nearest[2]], mapped.ran[nearest[1]]
    return None, mapped.ran[bad[0]] if bad else None


def _verdict(mapped: Mapped, leads: Sequence[Symptom], marks: set[Mark]) -> tuple[Verdict, str]:
    if mapped.flaky:
        return Verdict.INCONCLUSIVE, (
            f"{_name(mapped, mapped.flaky)} came out in two ways, so the case is flaky. "
            "Pin one of the packages with --with, and bisect the other with --flaky."
        )
    expect = mapped.pairs.base.case.expect
    if not any(one.probe.outcome.measured for one in mapped.ran.values()):
        why = next((one.probe.summary for one in mapped.ran.values()), "none can be installed together")
        return Verdict.INCONCLUSIVE, f"no pair could be tested: {why}"
    if not leads and mapped.symptoms:
        return Verdict.NO_GOOD_VERSION, "the same tests fail with every pair that was run"
    if not leads or (expect and not leads[0].expect):
        return Verdict.NOT_REPRODUCED, "no pair that was run fails" + (" as --expect says" if leads else "")
    if Mark.GOOD not in marks:
        return Verdict.NO_GOOD_VERSION, "no pair that was run passes"
    return Verdict.FOUND, ""


def _ways_out(mapped: Mapped, leads: Sequence[Symptom]) -> Iterator[str]:
    """Yield the newest pair that ran and passed, by each package in turn."""
    first, second = mapped.pairs.first, mapped.pairs.second
    working = [point for point, one in mapped.ran.items() if _result(leads, one).works(len(leads))]
    newest = [max(working, key=lambda point: point[::-1]), max(working)] if working else []
    for row, column in dict.fromkeys(newest):
        pins = (pin(axis.name, axis.values[at], axis.values) for axis, at in ((first, column), (second, row)))
        yield " and ".join(pins)


def _notes(mapped: Mapped) -> Iterator[str]:
    untested = {
        one.probe.outcome: (at, one) for at, one in mapped.ran.items() if not one.probe.outcome.measured
    }
    for point, result in untested.values():
        yield f"{_name(mapped, point)} could not be tested: {result.probe.summary}"
