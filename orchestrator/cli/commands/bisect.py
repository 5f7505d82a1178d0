from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.options import form_of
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
@click.option(
    "--commit-wheels", metavar="URL", help="Take each commit's wheel from here, as in https://host/{commit}."
)
@click.option(
    "--commit-build",
    metavar="COMMAND",
    help="Build each commit with this, in one kept checkout. It leaves a wheel in dist/.",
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
    from orchestrator.api.asking import answer, in_project
    from orchestrator.api.bisect import bisect_request, pairs_request
    from orchestrator.cli.answers import keeping_answer, say_answer, say_dry_run
    from orchestrator.cli.case_options import case_of
    from orchestrator.cli.progress import open_settings
    from orchestrator.questions.locate.releases import Search, read_as_of
    from orchestrator.spec.own_project import runs_pytest

    if packages and axis:
        raise BadInput("Give --package or --axis, not both.")
    form, packages = form_of(given), tuple(dict.fromkeys(packages))
    names = ("flaky", "scan", "fix", "pre", "wheels", "commits", "repo", "commit_wheels", "commit_build")
    search = Search(read_as_of(as_of, "--as-of"), **{name: given[name] for name in names})
    case, held = case_of(given | {"axis": axis})
    if len(packages) < 2:
        request = bisect_request(case, packages[0] if packages else axis, good, bad, held, search)
    elif good or bad:
        raise BadInput(
            "With two --package, give each its own range in place of --good and --bad: -p 'NAME>=1.0,<=2.0'."
        )
    else:
        request = pairs_request(case, packages, held, search)
    request = in_project(
        request, always=runs_pytest(case) and not (request.axis or packages[0]).startswith("pytest")
    )
    if given["dry_run"]:
        return say_dry_run(request, given)
    with open_settings(given) as shown, keeping_answer(shown, form) as settings:
        found = answer(request, settings)
    return say_answer(found, form)
