from typing import Any

import click

from orchestrator.cli import options
from orchestrator.model.errors import BadInput


@click.command("bisect", cls=options.WithCommand)
@click.option(
    "--package",
    "-p",
    "packages",
    multiple=True,
    metavar="NAME",
    help="The package to bisect. Give two, each with a range such as 'torch>=2.4', to map which pairs work.",
)
@click.option(
    "--axis",
    metavar="NAME",
    help="Bisect this in place of a package: python, cuda, image, build:TOOL, or a parameter of the case.",
)
@click.option("--good", metavar="VERSION", help="A version that passes.  [default: go back until one does]")
@click.option("--bad", metavar="VERSION", help="A version that fails.  [default: the newest]")
@click.option(
    "--as-of",
    default="auto",
    metavar="WHEN",
    help="Give each version the dependencies of: today, a date, or era (the time of its release).  [default: auto]",
)
@options.flaky
@click.option(
    "--scan", is_flag=True, help="Run every version between the ends, and report each failing window."
)
@click.option(
    "--fix/--no-fix", default=None, help="Also look for the first fixed version.  [default: if that is cheap]"
)
@click.option("--pre", is_flag=True, help="Include pre-releases.")
@click.option(
    "--wheel", "wheels", multiple=True, metavar="FILE", help="Prefer this build, where a release has several."
)
@click.option("--commits", is_flag=True, help="Go on from the two releases to the commit.")
@click.option(
    "--repo", metavar="URL_OR_PATH", help="The repository for --commits.  [default: the package's own]"
)
@options.markdown
@options.comparing
@options.case
@options.probing
def command(
    packages: tuple[str, ...], axis: str | None, good: str | None, bad: str | None, as_of: str, **given: Any
) -> int:
    """Find the first version on which a script or a command fails.

    \b
      firstbad bisect --case vmap_mask
      firstbad bisect repro.py --package numpy --good 1.21.2 --bad 2.2.6
      firstbad bisect repro.py -p 'torch>=2.4' -p 'transformers>=4.50'
      firstbad bisect --package pandas --good 2.2.0 -- pytest tests/test_io.py
      firstbad bisect loss.py --package transformers --good 4.38.0 --compare output

    With --good newer than --bad, it finds the fix. Both may also be commits of the package's repository.
    """
    from orchestrator.cli.answers import keeping_answer, say_answer, say_preview
    from orchestrator.cli.given import case_of, form_of, settings_of
    from orchestrator.investigate.bisection import Search, read_as_of
    from orchestrator.jobs.bisect import bisect, preview_bisect
    from orchestrator.jobs.own_project import for_bisection
    from orchestrator.jobs.pairs import bisect_pairs, preview_pairs
    from orchestrator.jobs.searching import Answer
    from orchestrator.model.case import Span

    if packages and axis:
        raise BadInput("Give --package or --axis, not both.")
    form = form_of(given)
    policy = read_as_of(as_of, "--as-of")
    case, held = case_of(given)
    packages = tuple(dict.fromkeys(packages))
    with settings_of(given) as settings:
        span = Span(packages[0] if packages else axis or "", good, bad)
        may_run = len(packages) < 2 and not given["dry_run"]
        case = for_bisection(case, span, held, settings if may_run else None)
    names = ("flaky", "scan", "fix", "pre", "wheels", "commits", "repo")
    search = Search(policy, **{name: given[name] for name in names})
    if len(packages) > 1:
        if good or bad:
            raise BadInput(
                "With two --package, give each its own range in place of --good and --bad: -p 'NAME>=1.0,<=2.0'."
            )
        with settings_of(given) as settings:
            job = preview_pairs if given["dry_run"] else bisect_pairs
            found = job(case, packages, held=held, search=search, settings=settings)
        if isinstance(found, Answer):
            return say_answer(found, form)
        return say_preview(found, as_json=given["as_json"])
    question = case, packages[0] if packages else axis, good, bad
    if given["dry_run"]:
        with settings_of(given) as settings:
            preview = preview_bisect(*question, held=held, search=search, settings=settings)
        return say_preview(preview, as_json=given["as_json"])
    with settings_of(given) as shown, keeping_answer(shown, form) as settings:
        answer = bisect(*question, held=held, search=search, settings=settings)
    return say_answer(answer, form)
