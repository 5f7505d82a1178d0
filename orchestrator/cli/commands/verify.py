from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit


@click.command("verify")
@click.argument("prefix", metavar="FINDING")
@options.hosts
@options.index
@options.yes
@options.as_json
def command(prefix: str, **given: Any) -> int:
    """Run your code, as it is now, in an answer's good and bad environments.

    FINDING is the id that was printed with the answer. The exit code is 0 if both pass, and 1 if not.
    """
    from orchestrator.api.verify import verify
    from orchestrator.cli.details import say_verified
    from orchestrator.cli.progress import open_settings

    with open_settings(given) as settings:
        verified = verify(prefix, settings=settings)
    say_verified(verified, as_json=given["as_json"])
    return Exit.OK if verified.passed else Exit.FAILING
