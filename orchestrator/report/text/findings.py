"""A finding in plain words, for the terminal and the site alike."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC

from orchestrator.model.case import Case
from orchestrator.model.cell import SETTING_AXES
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import (
    PROJECT,
    UNCOMMITTED,
    Culprit,
    ExplainedFailure,
    Finding,
    Removal,
    Stretch,
    Verdict,
)
from orchestrator.model.phrases import abbreviated, axis_title, counted, first_few, is_commit, listed
from orchestrator.model.quantity import ValueShift
from orchestrator.model.requirement import split_extras
from orchestrator.model.versions import as_version
from orchestrator.report.text.bounds import bound_facts, bounds_headline
from orchestrator.report.text.pair_maps import map_facts, map_headline
from orchestrator.report.text.shifts import effect_of, no_difference, shift_facts
from orchestrator.spec.dates import read_date

_NOUNS = {"cuda": "build", "image": "image", "env": "set of variables"}
_OF_IMPROVEMENTS = {
    "last good": "last without",
    "first bad": "first with",
    "bad": "with",
    "last bad": "last with",
    "culprit": "comes from",
}
_UNANSWERED = {
    Verdict.NOT_REPRODUCED: "The failure was not reproduced",
    Verdict.NO_GOOD_VERSION: "No good version was found",
    Verdict.INCONCLUSIVE: "The search was inconclusive",
}

# Only our own phrases, as a note may also quote an error.
_TODAYS = re.compile(r"\b([Tt])oday's ((?:build )?(?:dependencies|packages|project|tools))\b")
_TODAY = re.compile(r"(?:(?<=the same way )|(?<=that passed fail ))today\b|^today$")

CAUSE_HEADINGS = ("cause", "release", "tests", "example")


def headline(finding: Finding) -> str:
    if finding.bounds:
        return bounds_headline(finding.bounds)
    if finding.pairs and finding.result.answered:
        return map_headline(finding)
    if finding.compared and finding.result is Verdict.NOT_REPRODUCED:
        return no_difference(finding.compared)
    if finding.compared and finding.compared.main and finding.result.answered:
        return abbreviated(_shift(finding, finding.compared.main))
    if finding.axis and finding.culprits and not finding.result.answered:
        return f"No version of {axis_title(finding.axis)} is to blame. {_blame(finding)}"
    if not finding.result.answered:
        fixed = f" It passes from {finding.first_fixed} on." if finding.first_fixed else ""
        return abbreviated(_no_answer(finding) + fixed)
    if finding.axis is None:
        answered = [cause for cause in finding.failures if cause.result.answered]
        return _blame(finding) + _breaks(answered, "They break" if len(finding.culprits) > 1 else "It breaks")
    sentence = abbreviated(_bisection(finding, finding.axis))
    return sentence + _breaks(finding.failures[:1], "It breaks" if finding.first_bad else "It mends")


def proved(finding: Finding) -> Iterator[str]:
    """Yield a sentence for each thing that a finding has proved, the same in each of its later states."""
    for bound in finding.bounds:
        yield f"{bound.name} passes from {bound.oldest_passing} to {bound.newest_passing}."
    for position, failure in enumerate(finding.failures):
        if failure.result.answered and finding.axis and not position:
            yield headline(finding)
        elif failure.culprits:
            yield _one_cause(failure)
    for shift in finding.compared.shifts[1:] if finding.compared else ():
        yield abbreviated(f"{shift.name} {shift.first_bad} {effect_of(shift.difference)}.")


def headline_for(finding: Finding, cause: ExplainedFailure | None) -> str:
    """Return what a finding says of one of its causes."""
    if (
        not cause
        or len(finding.failures) == 1
        or finding.pairs
        or (finding.axis and cause == finding.failures[0])
    ):
        return headline(finding)
    if cause.culprits:
        return _one_cause(cause)
    if cause.first_bad and finding.axis:
        return abbreviated(f"The failure appears with {axis_title(finding.axis)} {cause.first_bad}.")
    return f"No cause was found. {cause.reason}".strip()


def subject(finding: Finding) -> str:
    """Return what a finding is about: its case, or the project whose bounds it has."""
    return (
        f"{finding.project.name} ({finding.case})"
        if finding.project and finding.project.name
        else finding.case
    )


def with_advice(finding: Finding, log: Callable[[str], str]) -> Finding:
    """Return a finding with each deprecation as the last good release printed it, where it did so."""

    def advised(removal: Removal) -> Removal:
        name = removal.name.rpartition(".")[2]
        warning = rf"\w*(?:Deprecat|Future|Remove)\w*Warning: (.*\b{name}\b.*)"
        printed = re.search(warning, log(removal.probe))
        return replace(removal, advice=printed[1].strip()) if printed else removal

    return replace(finding, removals=tuple(map(advised, finding.removals)))


def next_commands(finding: Finding) -> dict[str, str]:
    """Return the commands that take a finding's id, each with what it does."""
    verbs = {"show": "Print the evidence."}
    if finding.bad_probe:
        verbs["shell"] = "Open the bad side on your own files."
    if finding.bad_probe and finding.good_probe and finding.result.answered:
        verbs["verify"] = "After a fix, run your code as it is now on both sides."
    return {f"firstbad {verb} {finding.id[:8]}": purpose for verb, purpose in verbs.items()}


def dated(finding: Finding) -> Finding:
    """Return a finding to be read on any later day, with dates in place of `today` and `30 days ago`."""
    day = f"{finding.created.astimezone(UTC):%Y-%m-%d}"

    def side(text: str) -> str:
        with suppress(BadInput):
            if (meant := read_date(text, finding.created)) and not re.search(r"\d{4}", text):
                return f"{meant:%Y-%m-%d}"
        return text

    def prose(text: str) -> str:
        return _TODAY.sub(f"on {day}", _TODAYS.sub(rf"\1he \2 of {day}", text))

    return replace(
        finding,
        sides=tuple(map(side, finding.sides)),
        reason=prose(finding.reason),
        notes=tuple(map(prose, finding.notes)),
        failures=tuple(replace(cause, reason=prose(cause.reason)) for cause in finding.failures),
        steps=tuple(replace(step, value=prose(step.value)) for step in finding.steps),
    )


def causes(finding: Finding) -> list[tuple[str, str, str, str]]:
    """Return the rows under `CAUSE_HEADINGS`. There are none unless a test suite failed."""
    if finding.pairs or not any(cause.tests for cause in finding.failures):
        return []
    return [
        (_cause(cause, finding), _release(cause), f"{cause.count or 1:,}", _example(cause))
        for cause in finding.failures
    ]


def facts(finding: Finding) -> list[tuple[str, str]]:
    """Return labelled lines. A label comes several times where there are several of its kind."""
    boundary = map_facts if finding.pairs else _boundary
    parts = (boundary, _confidence, _shifts, _culprits, _other_failures, _gaps, _surroundings, _advice)
    found = [*bound_facts(finding.bounds), *(fact for part in parts for fact in part(finding))]
    return [(label_in(finding, label), text) for label, text in found]


def label_in(finding: Finding, label: str) -> str:
    """Return a label as this finding words it. An improvement has no bad side, and no culprit."""
    return _OF_IMPROVEMENTS.get(label, label) if finding.is_improvement else label


def what_was_taken(case: Case) -> str:
    """Say what a case's probes get from the user's project."""
    taken = case.project
    assert taken
    is_installed = any(split_extras(line)[0] == str(taken.root) for line in case.requirements)
    parts = ["the project itself" if is_installed else "its dependencies"]
    for noun, names in [("extra", taken.extras), ("group", (*taken.groups, *taken.workspace_groups))]:
        if names := tuple(dict.fromkeys(names)):
            parts.append(f"the {noun}{'s' if len(names) > 1 else ''} {listed(names)}")
    parts += [*(os.path.relpath(file, taken.root) for file in taken.files), *taken.others]
    added = f" It does not declare {listed(taken.added)}, which is added." if taken.added else ""
    added += f" They go without {listed(taken.left_out)}." if taken.left_out else ""
    return f"From the project in {taken.root}, probes get: {'; '.join(parts)}.{added}"


def _one_cause(cause: ExplainedFailure) -> str:
    names = " with ".join(abbreviated(_culprit_name(culprit)) for culprit in cause.culprits)
    return f"A culprit is {names}.{_breaks([cause], 'It breaks')}"


def _breaks(failures: Sequence[ExplainedFailure], opening: str) -> str:
    """Name the tests that a headline is about."""
    tests = [test for cause in failures for test in cause.tests]
    if not tests:
        return ""
    if len(failures) > 1:
        count = sum(cause.count for cause in failures) - (len(tests) - len(set(tests)))
        return f" {opening} {counted(count, 'test')}."
    more = f" and {len(tests) - 1:,} more" if len(tests) > 1 else ""
    return f" {opening} {tests[0]}{more}."


def _cause(cause: ExplainedFailure, finding: Finding) -> str:
    names = [axis_title(culprit.name) for culprit in cause.culprits]
    if not names:
        return f"{axis_title(finding.axis)}?" if finding.axis and cause.result.answered else "not found"
    return " with ".join(names)


def _release(cause: ExplainedFailure) -> str:
    if cause.first_fixed and not cause.first_bad:
        return abbreviated(f"fixed in {cause.first_fixed}")
    if not cause.culprits:
        return abbreviated(f"{cause.last_good} -> {cause.first_bad}") if cause.first_bad else ""
    spans = (
        culprit.first_bad or f"{culprit.good or 'absent'} -> {culprit.bad or 'absent'}"
        for culprit in cause.culprits
    )
    return abbreviated(" with ".join(spans))


def _example(cause: ExplainedFailure) -> str:
    return f"{cause.tests[0]}: {cause.example}" if cause.tests else cause.example


def _other_failures(finding: Finding) -> Iterator[tuple[str, str]]:
    for cause in finding.failures:
        if cause.reason and cause.reason != finding.reason:
            yield "no answer", f"{first_few(cause.tests, 2) or cause.example}   {cause.reason}"
    if finding.unfinished:
        yield (
            "unfinished",
            "The search was stopped. What is named had been proved, and the same command resumes.",
        )
    if finding.already_failing:
        yield "set aside", f"{first_few(finding.already_failing, 3)}   (failing at both ends)"


def _no_answer(finding: Finding) -> str:
    opening = _UNANSWERED[finding.result]
    if finding.axis:
        opening += f" along {axis_title(finding.axis)}" + (
            f" and {finding.pairs.second}" if finding.pairs else ""
        )
    reason = finding.reason.strip().rstrip(".")
    if not reason:
        return f"{opening}."
    return f"{opening}{'.' if reason[0].isupper() else ':'} {reason}."


def _blame(finding: Finding) -> str:
    names = [abbreviated(_culprit_name(culprit)) for culprit in finding.culprits]
    if not names:
        return "The two environments behave differently, but no culprit was singled out."
    if len(names) == 1:
        return f"The culprit is {names[0]}."
    return f"The culprits are {listed(names)}."


def _culprit_name(culprit: Culprit) -> str:
    name = axis_title(culprit.name)
    if culprit.bad is None:
        return f"the absence of {name}"
    if culprit.name == PROJECT and culprit.first_bad:
        return (
            f"your {UNCOMMITTED}" if culprit.first_bad == UNCOMMITTED else f"your commit {culprit.first_bad}"
        )
    release = culprit.first_bad or f"({culprit.good or 'absent'} -> {culprit.bad})"
    return f"{name} {release}" + (f", in the build of {culprit.builds}" if culprit.builds else "")


def _bisection(finding: Finding, axis: str) -> str:
    name, noun = axis_title(axis), _NOUNS.get(axis, "version")
    if _is_of_commits(finding):
        noun = "commit"
    if finding.first_bad:
        kind, event, before, value = "bad", "appears", finding.last_good, finding.first_bad
    elif finding.first_fixed:
        kind, event, before, value = "fixed", "goes away", finding.last_bad, finding.first_fixed
    else:
        return f"The failure was seen along {name}, but neither of its ends was."
    exact = finding.result is Verdict.FOUND and before is not None
    span = f"after {before} and no later than {value}" if before else f"no later than {value}"
    change = f"The failure {event} with {name} {value if exact else span}"

    if finding.culprit and finding.culprit != axis:
        move = next((move for move in finding.moved if move.name == finding.culprit), None)
        detail = f" ({move.before or 'absent'} -> {move.after or 'absent'})" if move and kind == "bad" else ""
        role = "the culprit is" if kind == "bad" else "the fix is in"
        return f"{change}, but {role} {axis_title(finding.culprit)}{detail}, which moved with it."
    if finding.culprit is None and axis not in SETTING_AXES:
        return f"{change}; which package is responsible is not known."
    if exact:
        return f"{name} {value} is the first {kind} {noun}."
    return f"The first {kind} {noun} of {name} is {span}."


def _shift(finding: Finding, shift: ValueShift) -> str:
    difference, effect = shift.difference, effect_of(shift.difference)
    if finding.axis is None:
        if len(finding.culprits) > 1 and finding.is_improvement:
            first, *others = map(_culprit_name, finding.culprits)
            return f"{first} {effect}. The change also comes from {listed(others)}."
        if len(finding.culprits) != 1:
            is_first = finding.failures and finding.failures[0].signature.kind == "drift"
            subject = "The first of them" if is_first else f"{shift.name} {shift.first_bad}"
            return f"{_blame(finding)} {subject} {effect}." if finding.culprits else _blame(finding)
        return f"{_culprit_name(finding.culprits[0])} {effect}."
    if finding.first_bad is None:
        # The good end is the newer one, and a release is named for what it brings.
        old, new = difference.new, difference.old
        effect = effect_of(
            replace(difference, before=difference.after, after=difference.before, old=old, new=new)
        )
    name = axis_title(finding.axis)
    before, value = finding.last_good or finding.last_bad, finding.first_bad or finding.first_fixed
    subject = f"{name} {value}"
    if finding.result is not Verdict.FOUND:
        subject = f"Something in {name} after {before} and no later than {value}"
    if finding.culprit not in (None, finding.axis):
        culprit = next((_culprit_name(culprit) for culprit in finding.culprits), finding.culprit)
        return f"{culprit} {effect}. It comes in with {name} {value}."
    if finding.culprit is None and finding.axis not in SETTING_AXES:
        return f"{subject}, or a package that moved with it, {effect}."
    return f"{subject} {effect}."


def _shifts(finding: Finding) -> Iterator[tuple[str, str]]:
    for label, text in shift_facts(finding.compared) if finding.compared else ():
        yield label, abbreviated(text)


def _boundary(finding: Finding) -> Iterator[tuple[str, str]]:
    # The table of causes has the errors of a suite, and each of a script's several culprits has its own.
    is_listed = causes(finding) or (
        finding.axis is None and len(finding.failures) > 1 and finding.failures[0].culprits
    )
    signature = finding.signature.quote if finding.signature and not is_listed else ""
    if finding.axis is None and not (finding.matrix or finding.compared):
        # The culprit's own line has its releases.
        finding = replace(finding, last_good=None, first_bad=None)
    if finding.last_good:
        yield "last good", _value(finding, finding.last_good)
    if finding.first_bad:
        label = "first bad" if finding.result is Verdict.FOUND else "bad"
        yield label, f"{_value(finding, finding.first_bad)}   {signature}".rstrip()
    elif finding.last_bad:
        yield "last bad", f"{_value(finding, finding.last_bad)}   {signature}".rstrip()
    elif signature:
        yield "failure", signature
    if finding.first_bad and finding.last_bad not in (None, finding.first_bad):
        yield "last bad" if finding.first_fixed else "still bad", _value(finding, finding.last_bad or "")
    if finding.first_fixed:
        yield "fixed in", _value(finding, finding.first_fixed)
    if finding.commit:
        yield "commit", f"{abbreviated(finding.commit)}   {finding.commit_title}".rstrip()
    elif finding.commit_range:
        yield "commits", abbreviated("..".join(finding.commit_range))
    if finding.repository:
        yield "repository", finding.repository


def _confidence(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.confidence is not None:
        # Rounded down, so that nothing short of certain reads as 100%.
        yield "confidence", f"{int(round(finding.confidence * 1000, 6)) / 10:g}% (from repeated runs)"


def _culprits(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.axis and finding.culprit not in (
        None,
        finding.axis,
        *(culprit.name for culprit in finding.culprits),
    ):
        move = next((move for move in finding.moved if move.name == finding.culprit), None)
        yield "culprit", str(move or finding.culprit)
    for culprit in finding.culprits:
        if causes(finding) and not _is_downgrade(culprit):
            continue
        label = "a downgrade; newest bad" if _is_downgrade(culprit) else label_in(finding, "first bad")
        first = f", {label} {culprit.first_bad}" if culprit.first_bad else ""
        change = f"{culprit.name} {culprit.good or 'absent'} -> {culprit.bad or 'absent'}{first}"
        failures = [failure for failure in finding.failures if culprit in failure.culprits]
        errors = [failure.example for failure in failures if failure.signature.kind != "drift"]
        is_one_of_several = len(finding.failures) > 1 and errors and not causes(finding)
        yield "culprit", abbreviated(change) + (f"   {errors[0]}" if is_one_of_several else "")
    if finding.companions:
        yield "companions", f"{', '.join(finding.companions)} (only had to move along)"


def _gaps(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.untested:
        yield "untested", ", ".join(_value(finding, value) for value in finding.untested)
    for stretch in finding.stretches:
        yield "stepped round", f"{_span(finding, stretch)}   {stretch.text}"
    for window in finding.windows:
        passing = listed([value for value in (window.before, window.after) if value])
        sides = f"   (passes on {passing})" if passing else ""
        yield "window", f"{_span(finding, window)}   {window.text}{sides}"


def _surroundings(finding: Finding) -> Iterator[tuple[str, str]]:
    named = {
        finding.axis,
        finding.culprit,
        *finding.companions,
        *(culprit.name for culprit in finding.culprits),
    }
    others = [str(move) for move in finding.moved if move.name not in named]
    compared = finding.axis and finding.good_probe and finding.bad_probe and not finding.pairs
    alone = compared and all(move.name == finding.axis for move in finding.moved)
    held = ", ".join(f"{axis_title(name)} {value}" for name, value in finding.held.items())
    if held:
        yield "held fixed", f"{held}. Nothing else differs between the two." if alone else held
    elif alone:
        yield "held fixed", "Nothing else differs between the two."
    if others:
        yield "changed inside" if finding.axis == "image" else "also moved", first_few(others)
    if finding.policy == "era":
        yield "dependencies", "as they were when each version came out"
    elif finding.policy != "today":
        yield "dependencies", f"as of {finding.policy}"


def _advice(finding: Finding) -> Iterator[tuple[str, str]]:
    ways = finding.ways_out or ((finding.constraint,) if finding.constraint else ())
    if ways:
        proof = {1: "ran and passed", 2: "both ran and passed"}.get(len(ways), "all ran and passed")
        proof = proof.replace(" and passed", ", without the change") if finding.compared else proof
        excused = ["is set aside"] if finding.already_failing else []
        excused += ["has no answer"] if any(not cause.result.answered for cause in finding.failures) else []
        proof += f", apart from what {' or '.join(excused)}" if excused else ""
        yield "way out", f"{'  or  '.join(ways)}   ({proof})"
    elif finding.constraints:
        yield "way out", "  and  ".join(finding.constraints)
    for way, values in finding.not_run.items():
        some = (
            listed(values)
            if len(values) <= 3
            else f"{len(values):,} releases from {values[0]} to {values[-1]}"
        )
        yield "not run", f"{some}, which {way} also allows"
    for change in finding.changes:
        where = "" if finding.compared else ", on the failing stack"
        yield "changed", f"{change.function} in {change.path}{where}"


def _value(finding: Finding, value: str) -> str:
    return f"{value} (yanked)" if value in finding.yanked else abbreviated(value)


def _is_of_commits(finding: Finding) -> bool:
    return is_commit(finding.first_bad or finding.first_fixed or "")


def _is_downgrade(culprit: Culprit) -> bool:
    good, bad = as_version(culprit.good or ""), as_version(culprit.bad or "")
    return bool(good and bad and bad < good)


def _span(finding: Finding, stretch: Stretch) -> str:
    ends = dict.fromkeys((stretch.first, stretch.last))
    return " to ".join(_value(finding, value) for value in ends)
