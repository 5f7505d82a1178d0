"""The options that several commands share, and the sections in which `--help` lists them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import click

from orchestrator.model.errors import BadInput, at
from orchestrator.model.size import read_duration

F = TypeVar("F", bound=Callable[..., Any])
Given = dict[str, Any]
"""The values of the shared options, by name."""
Form = Literal["text", "markdown", "json"]
"""An answer is printed in one of these forms."""
PATH = click.Path(path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
markdown = click.option(
    "--markdown", is_flag=True, help="Print the answer as a report that is ready to paste."
)
flaky = click.option(
    "--flaky", is_flag=True, help="The failure comes and goes: repeat runs, and state a confidence."
)
hosts = click.option(
    "--hosts", type=PATH, metavar="FILE", help="Run on the ssh hosts or queues that this file names."
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before large downloads.")

OPTION_SECTIONS = {
    "What to run": "--case --with --requirements --group --extra --python --cuda --image --override",
    "Results that change without an error": "--compare --rtol --atol",
    "What counts as a failure": "--expect --fail-on-text --pass-on --timeout",
    "What each run is given": "--gpus --data --env --secret --param",
    "Wider searches": "--axis --as-of --flaky --scan --fix --pre --wheel",
    "Down to the commit": "--commits --repo --commit-wheels --commit-build",
    "Where and how to run": "--jobs --hosts --index --torch-index --rerun --dry-run --yes",
    "Output": "--markdown --json --verbose --help",
}
"""A command's other options come before these sections."""
COMMAND_SECTIONS = {
    "Find what broke": "bisect blame triage",
    "Keep a project up to date": "upgrade bounds",
    "Test a matrix of versions": "run report diff merge fetch",
    "From a result to the fix": "show shell verify",
    "Set up": "new cases doctor cache schema",
}


class SectionedCommand(click.Command):
    """A command with so many options that its help groups them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            max(option.opts, key=len): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        _write(formatter, records, "Options", OPTION_SECTIONS)


class Group(click.Group):
    """A group that lists its commands by what they are for."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            name: (name, command.get_short_help_str(limit=200)) for name, command in self.commands.items()
        }
        _write(formatter, records, "Commands", COMMAND_SECTIONS)


def _write(
    formatter: click.HelpFormatter,
    records: Mapping[str, tuple[str, str]],
    first_title: str,
    sections: Mapping[str, str],
) -> None:
    """Write the sections, after one for the records that none of them names."""
    named = {title: names.split() for title, names in sections.items()}
    others = [name for name in records if not any(name in names for names in named.values())]
    width = max(len(term) for term, _ in records.values())
    for title, names in {first_title: others, **named}.items():
        if rows := [records[name] for name in names if name in records]:
            with formatter.section(title):
                formatter.write_dl([(term.ljust(width), text) for term, text in rows])


class WithCommand(SectionedCommand):
    """A command that passes whatever follows `--` to its callback as `words`, apart from the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["words"] = tuple(args[cut + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def duration(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    with at(option.opts[0]):
        return None if text is None else read_duration(text)


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def _case_names(ctx: click.Context, option: click.Parameter, start: str) -> list[str]:
    from orchestrator.spec.case import shipped_cases

    return [name for name in shipped_cases() if name.startswith(start)]


index = _together(
    click.option(
        "--index",
        multiple=True,
        metavar="URL",
        help="Use this package index, not the one that uv or pip is set up with.",
    ),
    click.option("--torch-index", metavar="URL", help="Use this mirror of the PyTorch index."),
)


def probing_with(dry_run: Callable[[Any], Any], yes: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return the options of a command that runs probes, with its own words for two of them."""
    return _together(
        click.option(
            "--jobs",
            "-j",
            type=click.IntRange(1, 1024),
            metavar="N",
            help="Run this many environments at once.",
        ),
        hosts,
        index,
        click.option(
            "--secret",
            "secrets",
            multiple=True,
            metavar="NAME",
            help="Pass this variable from your shell, and never store or log it.",
        ),
        click.option("--rerun", is_flag=True, help="Run everything again, even if a result is stored."),
        dry_run,
        click.option(
            "--max-time",
            callback=duration,
            metavar="TIME",
            help="Stop after this long, such as 6h, with what is known.",
        ),
        yes,
        click.option("--verbose", "-v", is_flag=True, help="Print every step of every run."),
        as_json,
    )


probing = probing_with(
    click.option("--dry-run", is_flag=True, help="Resolve and say what would run, but install nothing."), yes
)
comparing = _together(
    click.option(
        "--compare",
        metavar="WHAT",
        help="Look for a change, not a failure: output, time, memory, metric:REGEX or file:PATH.",
    ),
    click.option("--rtol", type=float, metavar="X", help="Allow this relative difference, such as 1e-3."),
    click.option("--atol", type=float, metavar="X", help="Allow this absolute difference."),
)
case = _together(
    click.argument("script", required=False, type=click.Path()),
    click.option(
        "--case",
        metavar="NAME",
        shell_complete=_case_names,
        help="Run a shipped case in place of a script. See `firstbad cases`.",
    ),
    click.option(
        "--with",
        "with_",
        multiple=True,
        metavar="REQ",
        help="Install this too: a requirement, a wheel, or `.`.",
    ),
    click.option(
        "-r",
        "--requirements",
        multiple=True,
        type=PATH,
        metavar="FILE",
        help="Install the requirements in this file too.",
    ),
    click.option(
        "--group", multiple=True, metavar="NAME", help="Install the project with this dependency group."
    ),
    click.option("--extra", multiple=True, metavar="NAME", help="Install the project with this extra."),
    click.option(
        "--python", metavar="X.Y", help="Use this Python.  [default: one that the versions have wheels for]"
    ),
    click.option("--cuda", metavar="BUILD", help="Use this build of torch: default, cpu, cu126 and so on."),
    click.option("--image", metavar="IMAGE", help="Run in this container image, such as 24.01 from NGC."),
    click.option(
        "--override",
        is_flag=True,
        help="Install the versions under test even where a declared range forbids them.",
    ),
    click.option(
        "--expect",
        metavar="REGEX",
        help="Count only errors that match.  [default: the error of the bad version]",
    ),
    click.option("--pass-on", metavar="REGEX", help="End a run as passed once its output matches."),
    click.option("--fail-on-text", metavar="REGEX", help="Fail a run whose output matches."),
    click.option(
        "--timeout",
        callback=duration,
        metavar="TIME",
        help="Fail a run that takes longer. Installing does not count.  [default: 10m]",
    ),
    click.option(
        "--gpus",
        type=click.IntRange(0),
        metavar="N",
        help="Give each run this many GPUs, and skip hosts with fewer. 0 hides them all.",
    ),
    click.option(
        "--data",
        multiple=True,
        type=click.Path(),
        help="Link this file or folder into the working folder, without copying it.",
    ),
    click.option(
        "--env",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="Set a variable. Without a value, pass it from your shell.",
    ),
    click.option(
        "--param",
        multiple=True,
        metavar="NAME=VALUE",
        help="Choose a value for one of the case's parameters.",
    ),
)


def form_of(given: Given) -> Form:
    if given["markdown"] and given["as_json"]:
        raise BadInput("Give --markdown or --json, not both.")
    if given["markdown"] and given["dry_run"]:
        raise BadInput("A dry run has no answer to paste. Give --markdown or --dry-run, not both.")
    return "markdown" if given["markdown"] else "json" if given["as_json"] else "text"
