"""Declare the options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from orchestrator.model.errors import BadInput
from orchestrator.model.size import read_duration

F = TypeVar("F", bound=Callable[..., Any])
Given = dict[str, Any]
"""This holds the values of the shared options, by name."""
PATH = click.Path(path_type=Path)


class WithCommand(click.Command):
    """This command passes whatever follows `--` to its callback as `words`, apart from the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["words"] = tuple(args[cut + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def duration(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else read_duration(text)
    except BadInput as error:
        raise BadInput(f"{option.opts[0]}: {error}") from None


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def _case_names(ctx: click.Context, option: click.Parameter, start: str) -> list[str]:
    from orchestrator.spec.case import shipped_cases

    return [name for name in shipped_cases() if name.startswith(start)]


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
hosts = click.option(
    "--hosts", type=PATH, metavar="FILE", help="Run on the ssh hosts or queues that this file names."
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before large downloads.")
index = _together(
    click.option(
        "--index", multiple=True, metavar="URL", help="In place of the index that uv or pip is set up with."
    ),
    click.option("--torch-index", metavar="URL", help="A mirror of the PyTorch index."),
)
probing = _together(
    click.option("--jobs", "-j", type=click.IntRange(1, 1024), metavar="N", help="Probes at once."),
    hosts,
    index,
    click.option(
        "--secret",
        "secrets",
        multiple=True,
        metavar="NAME",
        help="Pass this variable, and never store or log it.",
    ),
    click.option("--rerun", is_flag=True, help="Reuse no stored result."),
    click.option("--dry-run", is_flag=True, help="Resolve and say what would run, but install nothing."),
    yes,
    as_json,
)
comparing = _together(
    click.option(
        "--compare",
        metavar="WHAT",
        help="Look for a change, not a failure: output, time, memory, metric:REGEX or file:PATH.",
    ),
    click.option("--rtol", type=float, metavar="X", help="With --compare, let a number move by this share."),
    click.option("--atol", type=float, metavar="X", help="With --compare, let a number move by this much."),
)
case = _together(
    click.argument("script", required=False, type=click.Path()),
    click.option(
        "--case", metavar="NAME", shell_complete=_case_names, help="A shipped case: see `firstbad cases`."
    ),
    click.option(
        "--with",
        "with_",
        multiple=True,
        metavar="REQ",
        help="Install this too: a requirement, a wheel, or `.`.",
    ),
    click.option("-r", "--requirements", multiple=True, type=PATH, metavar="FILE", help="Install these too."),
    click.option(
        "--group", multiple=True, metavar="NAME", help="Install the project with this dependency group."
    ),
    click.option("--extra", multiple=True, metavar="NAME", help="Install the project with this extra."),
    click.option("--python", metavar="X.Y", help="By default, one that the versions have wheels for."),
    click.option("--cuda", metavar="BUILD", help="The build of torch: default, cpu, cu126..."),
    click.option("--image", metavar="IMAGE", help="Run in this container image, such as 24.01 from NGC."),
    click.option("--override", is_flag=True, help="Let the versions under test win over declared bounds."),
    click.option(
        "--expect", metavar="REGEX", help="The failure in question. By default, that of the bad end."
    ),
    click.option("--pass-on", metavar="REGEX", help="End a run as passed once its output matches."),
    click.option("--fail-on-text", metavar="REGEX", help="Fail a run whose output matches."),
    click.option(
        "--timeout", callback=duration, metavar="TIME", help="For each run, installing apart.  [default: 10m]"
    ),
    click.option("--gpus", type=click.IntRange(0), metavar="N", help="Skip hosts with fewer; 0 hides them."),
    click.option("--data", multiple=True, type=click.Path(), help="Link this into the working folder."),
    click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours."),
    click.option(
        "--param",
        multiple=True,
        metavar="NAME=VALUE",
        help="Choose a value for one of the case's parameters.",
    ),
)
