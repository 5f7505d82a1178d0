"""Define the `firstbad` command. This is the one place where errors become exit codes."""

import atexit
import gc
import json
import signal
import sys
from typing import Any, NoReturn

import click

from orchestrator.cli.commands import (
    bisect,
    blame,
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
)
from orchestrator.cli.exits import SCHEMA, Exit, interrupted
from orchestrator.model.errors import BadInput, Declined, FirstbadError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="firstbad", message="firstbad %(version)s")
def firstbad() -> None:
    """It worked on one stack and fails on another. Which version broke it?

    \b
      firstbad bisect repro.py --package numpy --good 1.21.2 --bad 2.2.6
      firstbad blame repro.py --with flask==2.2.2 --good 2023-01-01
      firstbad run matrix/nightly.toml && firstbad report
    """


for _module in (
    bisect,
    blame,
    run,
    report,
    diff,
    show,
    shell,
    cases,
    new,
    doctor,
    cache,
    fetch,
    merge,
    schema,
):
    firstbad.add_command(_module.command)


def main() -> NoReturn:
    # Looking for cycles among freshly imported modules, and again at exit, is a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A scheduler's SIGTERM gets the same orderly stop as Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")
    try:
        sys.exit(firstbad.main(prog_name="firstbad", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        _exit_with(error.format_message(), Exit.BAD_INPUT, shown=True)
    except (click.Abort, KeyboardInterrupt):
        _exit_with("Interrupted. The same command resumes.", Exit.INTERRUPTED)
    except Declined as error:
        _exit_with(str(error), Exit.INTERRUPTED)
    except BadInput as error:
        _exit_with(f"error: {error}", Exit.BAD_INPUT)
    except (FirstbadError, OSError) as error:
        _exit_with(f"error: {error}", Exit.INCOMPLETE)
    except Exception as error:
        # Python's own exit code for this would read as a failing cell.
        sys.excepthook(type(error), error, error.__traceback__)
        _exit_with("error: This is a bug in firstbad. The probes that finished are stored.", Exit.INCOMPLETE)


def _interrupt(*_: object) -> None:
    interrupted.set()
    raise KeyboardInterrupt


def _exit_with(message: str, code: Exit, *, shown: bool = False) -> NoReturn:
    if not shown:
        click.echo(message, err=True)
    options = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    if "--json" in options:
        click.echo(json.dumps({"schema": SCHEMA, "error": message.removeprefix("error: "), "probes": []}))
    sys.exit(code)
