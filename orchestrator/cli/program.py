"""Define the `firstbad` command. This is the one place where errors become exit codes."""

import atexit
import gc
import sys
from typing import Any

import click

from orchestrator.cli.commands import (
    bisect,
    blame,
    bounds,
    cache,
    cases,
    diff,
    doctor,
    fetch,
    merge,
    new,
    report,
    run,
    schema,
    shell,
    show,
    triage,
    upgrade,
    verify,
)
from orchestrator.cli.exits import Exit, interrupted, say_error
from orchestrator.cli.options import Group
from orchestrator.model.errors import BadInput, Declined, FirstbadError


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="firstbad", message="firstbad %(version)s")
def firstbad() -> None:
    """It worked on one stack and fails on another. Which version broke it?

    \b
      firstbad bisect repro.py --package numpy --good 1.21.2 --bad 2.2.6
      firstbad blame --good "6 months ago" -- pytest
      firstbad upgrade --write -- pytest
      firstbad run matrix/nightly.toml && firstbad report

    Use bisect if you suspect one package, and blame if you do not. `firstbad COMMAND --help` has the options.
    """


for _module in (
    bisect,
    blame,
    triage,
    upgrade,
    bounds,
    run,
    report,
    diff,
    show,
    shell,
    verify,
    cases,
    new,
    doctor,
    cache,
    fetch,
    merge,
    schema,
):
    firstbad.add_command(_module.command)


def execute() -> int:
    """Run the command line, and return its exit code. An interruption is left to the caller."""
    # Looking for cycles among freshly imported modules, and again at exit, is a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")
    try:
        return firstbad.main(prog_name="firstbad", standalone_mode=False) or Exit.OK
    except Exception as error:
        if interrupted.is_set() or isinstance(error, click.Abort):
            raise KeyboardInterrupt from None
        return _explain(error)


def _explain(error: Exception) -> Exit:
    match error:
        case click.ClickException():
            error.show()
            say_error(error.format_message(), shown=True)
            return Exit.BAD_INPUT
        case Declined():
            say_error(str(error))
            return Exit.INTERRUPTED
        case FirstbadError() | OSError():
            from orchestrator.cli.terminal import without_secrets

            say_error(f"error: {without_secrets(str(error))}")
            return Exit.BAD_INPUT if isinstance(error, BadInput) else Exit.INCOMPLETE
    sys.excepthook(type(error), error, error.__traceback__)
    say_error("error: This is a bug in firstbad. The probes that finished are stored.")
    # Python's own exit code for this would read as a failing cell.
    return Exit.INCOMPLETE
