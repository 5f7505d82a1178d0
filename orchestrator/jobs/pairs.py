"""`firstbad bisect` with two packages maps which releases of one work with which of the other."""

from collections.abc import Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.investigate.bisection import Search
from orchestrator.investigate.driver import drive
from orchestrator.investigate.which_pairs import prepare_pairs, which_pairs
from orchestrator.jobs.searching import Answer, searching, stored_answer
from orchestrator.model.case import Case
from orchestrator.model.cell import SETTING_AXES, Cell
from orchestrator.model.errors import BadInput
from orchestrator.report.findings.pairs import pairs_finding
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.settings import Settings


def bisect_pairs(
    case: Case,
    packages: Sequence[str],
    *,
    held: Mapping[str, str] | None = None,
    search: Search | None = None,
    settings: Settings | None = None,
) -> Answer:
    """Map two packages, each given as a name with an optional range, such as `torch>=2.4`."""
    base, search = Cell(case, dict(held or {})), search or Search()
    wanted = _requirements(case, packages, search)
    with searching(base, settings) as context:
        pairs = prepare_pairs(context, base, wanted, search)
        mapped = drive(context.runner, which_pairs(context, pairs, scan=search.scan))
        return stored_answer(context, pairs_finding(mapped))


def preview_pairs(
    case: Case, packages: Sequence[str], *, held: Mapping[str, str], search: Search, settings: Settings
) -> Preview:
    """Resolve the corners of a map, and install nothing."""
    base, wanted = Cell(case, dict(held)), _requirements(case, packages, search)
    with searching(base, settings) as context:
        pairs = prepare_pairs(context, base, wanted, search)
        return preview(context.runner, list(map(pairs.cell, pairs.corners)))


def _requirements(case: Case, packages: Sequence[str], search: Search) -> list[Requirement]:
    unfit = {
        "--flaky": search.flaky,
        "--commits": search.commits or search.repo,
        "--wheel": search.wheels,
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
