import click

from orchestrator.cli import options


@click.command("show")
@click.argument("prefix", metavar="ID")
@click.option("--markdown", is_flag=True, help="Write a bug report that is ready to paste.")
@click.option("--log", "whole_log", is_flag=True, help="Print only the log, all that was kept of it.")
@options.as_json
def command(prefix: str, markdown: bool, whole_log: bool, as_json: bool) -> None:
    """Show the evidence for an answer, or the log and the packages of one run.

    ID is printed with each answer. Its first few characters are enough.
    """
    from orchestrator.api.stored import probe_of
    from orchestrator.cli import details
    from orchestrator.cli.answers import say_bug_report
    from orchestrator.model.finding import Finding
    from orchestrator.report.text.reproduction import sides_of
    from orchestrator.store.store import Store

    with Store(create=False) as store:
        found = store.find(prefix)
        finding, probe = found if isinstance(found, Finding) else None, probe_of(store, found)
        if as_json:
            details.say_as_json(store, finding, probe)
        elif markdown:
            say_bug_report(finding, *(sides_of(finding, store.probe) if finding else (None, probe)))
        elif whole_log:
            click.echo(store.log(probe.id) if probe else "", nl=False)
        elif finding:
            details.say_evidence(store, finding)
        elif probe:
            details.say_probe(probe, store.log(probe.id))
