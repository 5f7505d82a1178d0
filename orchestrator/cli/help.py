"""Lay out `--help` in sections, with what most users need first."""

from collections.abc import Mapping

import click

OPTION_SECTIONS = {
    "What to run": "--case --with --requirements --group --extra --python --cuda --image --override",
    "Results that change without an error": "--compare --rtol --atol",
    "What counts as a failure": "--expect --fail-on-text --pass-on --timeout",
    "What each run is given": "--gpus --data --env --secret --param",
    "Wider searches": "--axis --as-of --flaky --scan --fix --pre --wheel --commits --repo",
    "Where and how to run": "--jobs --hosts --index --torch-index --rerun --dry-run --yes",
    "Output": "--markdown --json --help",
}
"""A command's other options come before these sections."""
COMMAND_SECTIONS = {
    "Find what broke": "bisect blame",
    "Keep a project up to date": "upgrade bounds",
    "Test a matrix of versions": "run report diff merge fetch",
    "Look closer at a result": "show shell",
    "Set up": "new cases doctor cache schema",
}


class Command(click.Command):
    """This command has so many options that its help groups them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            max(option.opts, key=len): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        _write(formatter, records, "Options", OPTION_SECTIONS)


class Group(click.Group):
    """This group lists its commands by what they are for."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {name: (name, one.get_short_help_str(limit=200)) for name, one in self.commands.items()}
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
