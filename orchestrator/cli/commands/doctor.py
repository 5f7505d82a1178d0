from dataclasses import asdict
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit


@click.command("doctor")
@options.hosts
@options.index
@options.as_json
def command(as_json: bool, **given: Any) -> int:
    """Say what this machine, or each host, has, and what each gap rules out."""
    from orchestrator.cli.given import settings_of
    from orchestrator.cli.terminal import plain, say_json, say_table
    from orchestrator.jobs.doctor import checks

    with settings_of(given) as settings:
        found = list(checks(settings))
    if as_json:
        say_json({"checks": [asdict(check) for check in found]})
    else:
        rows = []
        for check in found:
            mark = plain("!", "yellow") if check.rules_out else plain("✓", "green")
            rows.append((mark, check.subject, plain(check.found)))
            if check.rules_out:
                rows.append((plain(""), "", plain(f"Rules out: {check.rules_out}", "dim")))
        say_table(rows, indent=0)
    return Exit.INCOMPLETE if any(check.essential and check.rules_out for check in found) else Exit.OK
