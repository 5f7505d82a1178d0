"""`bisect`: at which value of one axis does each failure start, and what should be installed instead?"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.catalog import torch_index
from orchestrator.catalog.axis import Axis
from orchestrator.catalog.release import allows
from orchestrator.model.case import Span
from orchestrator.model.cell import SETTING_AXES, TOOL, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.lock import Lock
from orchestrator.model.observation import Symptom, any_failure
from orchestrator.model.oracle import build_symptom, expected_symptoms
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.versions import as_version, minor_of
from orchestrator.questions.blame import between_environments
from orchestrator.questions.core.context import Context, Inquiry, until_consistent
from orchestrator.questions.core.ends import with_python
from orchestrator.questions.core.finding import strip_of
from orchestrator.questions.core.investigation import Bisection, Investigation, Workaround
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.lacks import hints
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.pipeline import Question, with_workaround
from orchestrator.questions.core.workaround import as_range
from orchestrator.questions.locate.builds import tools_of
from orchestrator.questions.locate.commits import CommitRange, following, open_repository
from orchestrator.questions.locate.line import HEAVY, Costs
from orchestrator.questions.locate.nightlies import with_commits
from orchestrator.questions.locate.packages import with_other_release
from orchestrator.questions.locate.releases import (
    AS_GIVEN,
    Releases,
    Search,
    causes_along,
    first_bad_value,
    with_fix,
    with_search_notes,
)
from orchestrator.questions.locate.remedies import with_remedies
from orchestrator.questions.sides.rebuild import Rebuilt
from orchestrator.search.plan import Ask, Reason
from orchestrator.search.repeats import SHORT_PROOF
from orchestrator.spec.dates import read_date
from orchestrator.spec.values import axis_name, axis_value
from orchestrator.system import inherit

OLDER_PYTHONS = 4
OLDEST_PYTHON = 8


def bisect_question(context: Context, base: Cell, span: Span, options: Search) -> Question[Investigation]:
    """Turn what the user typed into the candidates, the ends and the Python."""
    if options.commits and not _has_commits(base, span.axis):
        raise BadInput(f"--commits is for a package, and {span.axis} is not one.")
    if base.case.compare and options.fix:
        raise BadInput("--compare looks only between the ends. Leave out --fix.")
    between, along = _between_commits, along_axis
    if base.case.compare:
        from orchestrator.questions import shifts

        between, along = shifts.shifts_between_commits, shifts.shifts_along_axis
    if _names_commits(context.lab, base, span, options):
        commits = _commit_range(context, base, span, options)
        return Question(
            [commits.cell(commits.good), commits.cell(commits.bad)], partial(between, context, commits)
        )
    bisection = _bisection(context, base, span, options)
    row = Releases(bisection, options)
    return Question(list(filter(None, row.ends)), partial(along, context, row))


def along_axis(context: Context, row: Releases) -> Planning[Investigation]:
    """Bisect the releases, and go on to the commits if that is wanted."""
    found = yield from until_consistent(lambda: _along_axis(context, row))
    if row.options.commits:
        context.finish_part(found)
    return (yield from with_commits(context, found, row.options))


def _along_axis(context: Context, row: Releases) -> Planning[Investigation]:
    def advised(found: Investigation) -> Planning[Investigation]:
        return (yield from with_workaround(context, (yield from with_other_release(context, found)), row))

    found = yield from causes_along(context, row, *row.ends)
    if not found.lead.answered:
        found = yield from _with_failed_build(context, found, row.options)
    if found.lead.answered:
        # The search for a fix is long and may be stopped, so the advice is given before it, and again after.
        context.publish(with_search_notes(found))
        found = yield from advised(found)
        context.publish(with_search_notes(found))
        lead = yield from with_fix(following(context, found), found.lead, row.options)
        found = replace(found.with_lead(lead), workaround=Workaround(), changes=())
    if (search := found.lead.search) and found.lead.answered:
        found = yield from advised(found)
        if search.bisection.bad in search.conclusion.proofs:
            found = yield from with_remedies(context, found, search.proof(search.bisection.bad))
    elif not any(cause.answered and not cause.search for cause in found.causes):
        found = yield from _beyond_the_axis(context, found, row.options)
    return with_search_notes(found)


def _between_commits(context: Context, commits: CommitRange) -> Planning[Investigation]:
    def question() -> Planning[Investigation]:
        found = yield from causes_along(
            context, commits, commits.cell(commits.good), commits.cell(commits.bad)
        )
        return with_search_notes((yield from with_workaround(context, found, commits)))

    found = yield from until_consistent(question)
    return found if found.lead.answered else _with_hints(found, None)


# The ends


def _bisection(context: Context, base: Cell, span: Span, options: Search) -> Bisection:
    lab, name = context.lab, span.axis
    is_setting = name in SETTING_AXES
    good_text, bad_text = (
        end and (axis_value(name, end, Path()) if is_setting else end.strip())
        for end in (span.good, span.bad)
    )
    ends = [end for end in (good_text, bad_text) if end]
    axis = lab.axis(base, name, ends, pre=options.pre)
    if options.pre and not axis.releases:
        raise BadInput(f"--pre is for a package, and {name} is not one.")
    has_own_python = name not in ("python", "image") and base.image is None
    pinned = lab.pinned_releases(base, [name]) if name != "image" and base.image is None else []
    for python in ends if name == "python" else ():
        lab.find_python(python)
    if has_own_python and base.case.python and not bad_text:
        axis = _installable(axis, lab.find_python(base.case.python), ends)
    good, bad = axis.index(good_text) if good_text else None, axis.index(bad_text or "latest")
    if good == bad:
        raise BadInput(
            f"The good and the bad end are both {name} {axis.values[bad]}. Give two different ones."
        )
    first, last = sorted((bad if good is None else good, bad))
    values, on = axis.values[first : last + 1], None
    if has_own_python:
        between = [axis.releases[value] for value in values if value in axis.releases]
        message = Message.ON_PYTHON if base.case.python else Message.ON_CHOSEN_PYTHON
        base = with_python(lab, base, [*pinned, *between[:1], *between[-1:]], between)
        on = message(python=base.case.python)
    starting = Message.BISECTING_BACK if good is None else Message.BISECTING
    context.tell(starting(name=name, first=values[0], last=values[-1], count=len(values), on=on))
    return Bisection(_with_options(base, options), axis, good, bad)


def _with_options(base: Cell, options: Search) -> Cell:
    wheels = {axis_name(file.partition("-")[0]): file for file in options.wheels}
    return replace(base, as_of=options.cut_off, wheels=wheels)


def _installable(axis: Axis, python: str, ends: Sequence[str] = ()) -> Axis:
    """Drop the newest releases that say they need another Python, so that the bad end can run."""
    values = list(axis.values)
    named = {axis.values[axis.index(end)] for end in ends}
    while len(values) > 1 and values[-1] not in named and (release := axis.releases.get(values[-1])):
        if any(allows(file.requires_python, python) for file in release.files):
            break
        values.pop()
    return replace(axis, values=tuple(values))


def _has_commits(base: Cell, axis: str) -> bool:
    return axis not in SETTING_AXES and axis not in base.case.params


def _names_commits(lab: Lab, base: Cell, span: Span, options: Search) -> bool:
    """Return whether the ends are commits, as opposed to releases on the index."""

    def released(end: str) -> bool:
        return any(release.version == as_version(end) for release in lab.releases(span.axis))

    def is_commit(end: str) -> bool:
        if re.fullmatch(r"[0-9a-f]{7,40}|HEAD([~^]\d*)*", end):
            return not (as_version(end) and released(end))
        if as_version(end.removeprefix("==")):
            return (
                bool(options.repo)
                and span.axis not in torch_index.CORE
                and not released(end.removeprefix("=="))
            )
        return options.commits and end.lower() not in ("latest", "nightly") and not read_date(end)

    ends = [end.strip() for end in (span.good, span.bad) if end]
    return _has_commits(base, span.axis) and any(map(is_commit, ends))


def _commit_range(context: Context, base: Cell, span: Span, options: Search) -> CommitRange:
    if not span.good:
        raise BadInput("A search between commits needs --good as well.")
    for flag, given in {"--scan": options.scan, "--fix": options.fix, "--pre": options.pre}.items():
        if given:
            raise BadInput(f"{flag} runs releases, not commits. Leave it out, or give releases as the ends.")
    if base.image is None:
        base = with_python(context.lab, base, context.lab.pinned_releases(base, [span.axis]))
    base = _with_options(base, options)
    repository = open_repository(context.lab, base, span.axis, options.repo)
    good, bad = (repository.commit((end or "HEAD").strip()) for end in (span.good, span.bad))
    if good == bad:
        raise BadInput(f"The good and the bad end are both {good[:10]}. Give two different ones.")
    return CommitRange(repository, base, replace(options, fix=False), good, bad)


# When the axis has no answer


def _with_failed_build(context: Context, found: Investigation, options: Search) -> Planning[Investigation]:
    """Search for a build that fails at the bad end, if that is what kept the search from an answer."""
    search = found.lead.search
    assert search
    bisection, axis = search.bisection, search.bisection.axis
    end = search.results.get(Ask(bisection.bad, options.policies(axis)[0]))
    symptom = end and build_symptom(end.observation, bisection.base.case.expect)
    if not symptom or symptom.expect != bisection.base.case.expect:
        return found
    builds_in_era = search.conclusion.policy == "era" and found.lead.result is Verdict.NOT_REPRODUCED
    if builds_in_era and (blamed := (yield from _blame_dependencies(context, found))):
        return blamed
    context.tell(Message.EXPLAINING_BUILD(name=symptom.build))
    build = symptom.seen_in.failed_build
    if (
        build
        and axis.releases
        and axis.name in tools_of(context, bisection.base, build.name, build.version, None)
    ):
        # Installing the package beside the build would not change the one that the build gets.
        bisection = replace(bisection, axis=replace(axis, name=TOOL + axis.name, eras={}))
    options = replace(options, scan=False, as_of=options.as_of if bisection.axis.eras else "today")
    return Investigation(
        found.case, ((yield from first_bad_value(Inquiry(context, symptom), bisection, options)),)
    )


def _beyond_the_axis(context: Context, found: Investigation, options: Search) -> Planning[Investigation]:
    """Ask the next question. Whatever comes of it, the result stays that of the one that the user asked."""
    search = found.lead.search
    assert search
    bisection, conclusion = search.bisection, search.conclusion
    axis = bisection.axis
    if conclusion.result is Verdict.NO_GOOD_VERSION and conclusion.symptom.error and not options.scan:
        inquiry = Inquiry(context, conclusion.symptom, found.whole)
        failing = search.proof(bisection.bad)
        if conclusion.reason is Reason.DEPENDENCY:
            if blamed := (yield from _blame_dependencies(context, found)):
                return blamed
        elif options.fix is not False and (
            newer := (yield from _newer_release(inquiry, found, failing, options))
        ):
            return newer
        else:
            tips = []
            if len(options.policies(axis)) == 1 and not failing.cell.as_of and axis.releases:
                tips.append(Message.TRY_BLAME(name=axis.name, value=bisection.value(bisection.bad)))
            pythons = _older_pythons(bisection, failing) if options.fix is not False else None
            if pythons and not options.fix and _is_heavy(context.lab, pythons.cell(Ask(pythons.bad - 1))):
                tips.append(Message.TRY_OLDER_PYTHON(python=pythons.axis.values[-2]))
            elif pythons and (older := (yield from _older_python(inquiry, found, pythons))):
                return older
            found = found.noted(*tips)
    found = _with_hints(found, axis.name if axis.releases else None)
    if conclusion.reason is Reason.BAD_END_PASSES:
        return (yield from _with_variants(context, found, axis.name, search.proof(bisection.bad)))
    return found


def _with_hints(found: Investigation, package: str | None) -> Investigation:
    search = found.lead.search
    assert search
    return found.noted(*hints(search.bisection.base.case, package, search.results.values()))


def _with_more(found: Investigation, **fields: Any) -> Investigation:
    """Add to a main cause that has no answer on its own axis."""
    lead = replace(found.lead, **fields)
    return replace(found, overall=lead) if found.overall else found.with_lead(lead)


def _blame_dependencies(context: Context, found: Investigation) -> Planning[Investigation | None]:
    """Blame between the dependencies of the bad end's own time, with which it passes, and today's."""
    assert found.lead.search
    bisection = found.lead.search.bisection
    then, today = (bisection.cell(Ask(bisection.bad, policy)) for policy in ("era", "today"))
    context.tell(Message.SEEKING_DEPENDENCY(name=bisection.axis.name, value=bisection.value(bisection.bad)))
    blamed = yield from between_environments(context, Rebuilt.of(then, era=then.as_of), Rebuilt.of(today))
    if not blamed.causes:
        return None
    if any(cause.named for cause in blamed.causes):
        return replace(blamed, overall=found.lead)
    return found.noted(*filter(None, [blamed.lead.reason, *blamed.lead.notes]))


def _newer_release(
    inquiry: Inquiry, found: Investigation, failing: TrialResult, options: Search
) -> Planning[Investigation | None]:
    assert found.lead.search
    context, bisection = inquiry.context, found.lead.search.bisection
    axis = bisection.axis
    if not axis.releases or not failing.probe.lock:
        return None
    newest = axis.values.index(_installable(axis, failing.lock.python).latest)
    if newest <= bisection.bad or (not options.fix and Costs(inquiry, bisection).is_heavy(newest)):
        return None
    context.tell(Message.TRYING_NEWEST(name=axis.name, value=axis.values[newest]))
    later = replace(bisection, good=newest)
    if not inquiry.passes((yield from inquiry.run(axis.values[newest], later.cell(Ask(newest)), Phase.FIX))):
        return None
    fix = yield from first_bad_value(replace(inquiry, phase=Phase.FIX), later, AS_GIVEN)
    if not fix.answered:
        return None
    strip = strip_of(found)
    assert strip
    strip = replace(strip, values=(*strip.values, *axis.values[bisection.bad + 1 : newest + 1]))
    found = replace(_with_more(found, last_bad=fix.last_bad, first_fixed=fix.first_fixed), strip=strip)
    if fix.pairs[0][0].observation.failures:
        return found
    return replace(
        found, workaround=(yield from as_range(context, Investigation(found.case, (fix,), whole=found.whole)))
    )


def _older_pythons(bisection: Bisection, failing: TrialResult) -> Bisection | None:
    lock = failing.probe.lock
    if not lock or lock.image or bisection.axis.name == "python":
        return None
    minor = int(minor_of(lock.python).partition(".")[2])
    older = [f"3.{older}" for older in range(max(minor - OLDER_PYTHONS, OLDEST_PYTHON), minor)]
    axis = Axis("python", (*older, f"3.{minor}"))
    return Bisection(failing.cell, axis, None, len(older)) if older else None


def _older_python(
    inquiry: Inquiry, found: Investigation, pythons: Bisection
) -> Planning[Investigation | None]:
    inquiry.context.tell(Message.TRYING_OLDER_PYTHONS())
    cause = yield from first_bad_value(replace(inquiry, prefix="Python "), pythons, AS_GIVEN)
    if not cause.answered:
        return None
    way = Message.USE(name="python", value=cause.last_good).text
    ways = () if cause.pairs[0][0].observation.failures else (way,)
    lead = replace(found.lead, culprits=cause.culprits)
    return replace(found.with_lead(lead), overall=None, workaround=Workaround(ways))


def _is_heavy(lab: Lab, cell: Cell) -> bool:
    """Return whether a cell is a large download, as torch for another Python is."""
    lock = lab.resolve(cell).lock
    return lock is not None and sum(lab.missing(lock).values()) >= HEAVY


def _with_variants(
    context: Context, found: Investigation, axis: str, passed: TrialResult
) -> Planning[Investigation]:
    """See whether a bad end that passes fails after all, with something that a probe normally keeps out."""
    value, notes, lead = passed.cell.values[axis], [], found.lead
    for variables, wheels in _variants(passed.cell, passed.lock, axis):
        given = passed.cell.variables | {name: os.environ[name] for name in variables}
        cell = replace(passed.cell, variables=given, wheels=passed.cell.wheels | wheels)
        conditions = [
            *(f"your shell's {name}" for name in variables),
            *(f"the wheel {file}" for file in wheels.values()),
        ]
        (result,) = yield from context.run([Trial(cell)], Phase.VARIANTS)
        symptom = next(iter(expected_symptoms(result.observation, cell.case.expect)), Symptom())
        mark = context.record(value, result, symptom, Phase.VARIANTS)
        inquiry = Inquiry(
            context, any_failure(expect=cell.case.expect), phase=Phase.VARIANTS, one_pass_will_do=True
        )
        claims = [(value, cell, Mark.BAD), (value, passed.cell, Mark.GOOD)]
        if mark is Mark.BAD and (yield from inquiry.confirm(claims, SHORT_PROOF)):
            flags = [
                *(f"--env {name}" for name in variables),
                *(f"--wheel {file}" for file in wheels.values()),
            ]
            reason = Message.FAILS_ONLY_WITH(end=f"{axis} {value}", conditions=conditions)
            lead = replace(lead, symptoms=(), result=Verdict.INCONCLUSIVE, reason=reason, bad=result)
            return replace(found, causes=(), overall=lead).noted(
                Message.USE_CONDITIONS(flags=" ".join(flags))
            )
        message = Message.VARIANT_PASSES if mark is Mark.GOOD else Message.VARIANT_UNJUDGED
        notes.append(message(conditions=conditions, summary=result.probe.summary.rstrip(".")))
        if result.probe.outcome is Outcome.ERROR:
            found = _with_more(found, incomplete=True)
    return found.noted(*notes)


def _variants(cell: Cell, lock: Lock, axis: str) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    """Yield the shell's library paths and the release's other wheels: first apart, and then together."""
    given = cell.case.env | cell.variables
    names = tuple(name for name in inherit.LIBRARY_PATHS if os.environ.get(name) and name not in given)
    groups = dict.fromkeys([(), *((name,) for name in names), names])
    packages = dict.fromkeys([axis, "torch"])
    wheels = [{}, *({name: file} for name in packages for file in lock.other_wheels.get(name, ()))]
    pairs = ((group, wheel) for group in groups for wheel in wheels if group or wheel)
    yield from sorted(pairs, key=lambda pair: len(pair[0]) + len(pair[1]))
