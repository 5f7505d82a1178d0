"""`firstbad bisect`: the first bad value of one axis, or the map of two packages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.api.asking import Answer, Request, answer
from orchestrator.catalog.git import locate
from orchestrator.model.case import Case, Span
from orchestrator.model.cell import ABSENT, SETTING_AXES, Cell
from orchestrator.model.errors import BadInput
from orchestrator.questions.bisect import bisect_question
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.locate.releases import Search
from orchestrator.questions.pairs import pairs_question
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import commit_wheels
from orchestrator.spec.values import axis_name
from orchestrator.system.watch import Watch


def bisect(
    case: Case,
    axis: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    *,
    held: Mapping[str, str] | None = None,
    search: Search | None = None,
    settings: Settings | None = None,
) -> Answer:
    """Find where the case starts to fail along an axis: a package, python, cuda, image or a parameter.

    With no `bad` that is the newest value, and with no `good` the search goes back until one passes.
    A package's ends may also be commits. `held` gives other axes a fixed value.
    """
    return answer(bisect_request(case, axis, good, bad, held or {}, search or Search()), settings)


def bisect_pairs(
    case: Case,
    packages: Sequence[str],
    *,
    held: Mapping[str, str] | None = None,
    search: Search | None = None,
    settings: Settings | None = None,
) -> Answer:
    """Map two packages, each given as a name with an optional range, such as `torch>=2.4`."""
    return answer(pairs_request(case, packages, held or {}, search or Search()), settings)


def bisect_request(
    case: Case, axis: str | None, good: str | None, bad: str | None, held: Mapping[str, str], options: Search
) -> Request[Investigation]:
    span, options = _span(case, axis, good, bad), replace(options, commits=_wants_commits(options))
    if (options.commit_wheels, options.commit_build) != (None, None):
        source = commit_wheels(options.commit_wheels, options.commit_build)
        case = replace(case, commits={span.axis: source})
    case = replace(case, commits={name: how for name, how in case.commits.items() if name == span.axis})
    if case.builds_commits and options.commits and held.get("image", ABSENT) != ABSENT:
        raise BadInput("A build command runs on this machine, and not in an image. Leave out --image.")
    if span.axis in held:
        raise BadInput(
            f"{span.axis} is what is bisected, so it cannot also be held at {held[span.axis]}. Leave that out."
        )
    if options.repo:
        locate(options.repo, Watch())
    base = Cell(case, dict(held))
    return Request(
        base,
        lambda job, base: bisect_question(job.context, base, span, options),
        span.axis,
        options.flaky,
        should_pass=bool(span.good) and not options.fix,
    )


def pairs_request(
    case: Case, packages: Sequence[str], held: Mapping[str, str], options: Search
) -> Request[Investigation]:
    wanted, base = _requirements(case, packages, options), Cell(case, dict(held))
    return Request(
        base, lambda job, base: pairs_question(job.context, base, wanted, options), flaky=options.flaky
    )


def _wants_commits(options: Search) -> bool:
    return any((options.commits, options.repo, options.commit_wheels, options.commit_build))


def _span(case: Case, axis: str | None, good: str | None, bad: str | None) -> Span:
    if axis and re.search("[<>=~]", axis):
        raise BadInput(
            f"Give one package by its name alone, and its ends as --good and --bad, in place of {axis!r}."
        )
    name = axis_name(axis, case.params) if axis else None
    declared = next((span for span in case.bisect if name in (None, span.axis)), None)
    if not declared and not name:
        raise BadInput(
            f"{case.name} does not say what to bisect. Name it with --package or --axis, "
            "or let `firstbad blame` find the package."
        )
    declared = declared or Span(name or "")
    return Span(declared.axis, good or declared.good, bad or declared.bad)


def _requirements(case: Case, packages: Sequence[str], options: Search) -> list[Requirement]:
    unfit = {
        "--fix": options.fix,
        "--commits": _wants_commits(options),
        "--wheel": options.wheels,
        "--compare": case.compare,
    }
    for flag in (flag for flag, given in unfit.items() if given):
        raise BadInput(f"{flag} is for one --package. Pin the other with --with.")
    if len(packages) != 2:
        raise BadInput("Give one or two --package. For more, use `firstbad blame`, or a matrix.")
    wanted = list(map(_requirement, packages))
    if wanted[0].name == wanted[1].name:
        raise BadInput(
            f"Both --package name {wanted[0].name}. Give two packages, or one with --good and --bad."
        )
    return wanted


def _requirement(text: str) -> Requirement:
    problem = BadInput(f"--package {text!r} is not a package with a range, such as 'torch>=2.4,<2.8'.")
    try:
        wanted = Requirement(text.strip())
    except InvalidRequirement:
        raise problem from None
    wanted.name = canonicalize_name(wanted.name)
    if wanted.url or wanted.marker or wanted.extras or wanted.name in SETTING_AXES:
        raise problem
    return wanted
