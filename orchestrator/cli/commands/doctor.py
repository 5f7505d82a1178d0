from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit

if TYPE_CHECKING:
    from orchestrator.api.doctor import Check


@click.command("doctor")
@options.hosts
@options.index
@options.as_json
def command(as_json: bool, **given: Any) -> int:
    """Check this machine, or each host, and say what is missing."""
    from orchestrator.api.doctor import checks
    from orchestrator.cli.progress import open_settings
    from orchestrator.cli.terminal import say, say_json

    with open_settings(given) as settings:
        if settings.hosts:
            from orchestrator.api.host_checks import host_checks

            by_host = host_checks(settings.hosts, settings)
        else:
            by_host = {"": list(checks(settings))}
    found = [(host, check) for host, own in by_host.items() for check in own]
    if as_json:
        say_json({"checks": [{**asdict(check), "host": host or None} for host, check in found]})
    else:
        for host, own in by_host.items():
            if host:
                say(host, "bold")
            _say_checks(own, indent=2 if host else 0)
    return Exit.INCOMPLETE if any(check.essential and check.rules_out for _, check in found) else Exit.OK


def _say_checks(checks: "list[Check]", indent: int) -> None:
    from orchestrator.cli.terminal import plain, say_table

    rows = []
    for check in checks:
        mark = plain("!", "yellow") if check.rules_out else plain("✓", "green")
        rows.append((mark, check.subject, plain(check.found)))
        if check.rules_out:
            rows.append((plain(""), "", plain(f"Rules out: {check.rules_out}", "dim")))
    say_table(rows, indent=indent)
