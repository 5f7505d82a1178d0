import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.model.errors import BadInput
from orchestrator.model.phrases import counted


@click.command("diff")
@click.argument("matrix", required=False, type=click.Path())
@click.option("--markdown", is_flag=True, help="Print it ready to post as an issue or a chat message.")
@options.as_json
def command(matrix: str | None, markdown: bool, as_json: bool) -> int:
    """List what changed between the last two runs of a matrix, or of each."""
    from orchestrator.cli.grids import say_comparison
    from orchestrator.cli.terminal import say, say_json
    from orchestrator.matrix.compare import incompleteness
    from orchestrator.matrix.series import matrix_name
    from orchestrator.report.formats.json_objects import comparison_json
    from orchestrator.report.formats.markdown import changes_markdown
    from orchestrator.report.publication import gather, newest_table
    from orchestrator.store.store import Store

    if markdown and as_json:
        raise BadInput("Give either --markdown or --json.")
    with Store(create=False) as store:
        name = matrix_name(store, matrix) if matrix else None
        tables = [newest_table(store, matrix) for matrix in store.matrices() if name in (None, matrix)]
        if not tables:
            raise BadInput("The store has no run of a matrix. Use `firstbad run` first.")
        if markdown:
            click.echo(changes_markdown(gather(store, name)), nl=False)
    results = [(table.run, table.previous, table.comparison) for table in tables]
    gaps = {
        run.matrix: incompleteness(run, comparison) or ("not all its shards are here" if run.shard else None)
        for run, _, comparison in results
    }
    if as_json:
        shifts = [
            shift for _, _, comparison in results for kind in vars(comparison).values() for shift in kind
        ]
        matrices = [
            {"matrix": run.matrix, **comparison_json(comparison), "incomplete": gaps[run.matrix]}
            for run, _, comparison in results
        ]
        probes = {shift.after.probe.id: shift.after.probe for shift in shifts if shift.after.probe}
        say_json({"matrices": matrices}, probes.values())
    for run, before, comparison in () if as_json or markdown else results:
        against = f"against that of {before:%Y-%m-%d %H:%M}" if before else "which is its first"
        say(f"{run.matrix}: the run of {run.started:%Y-%m-%d %H:%M} UTC, {against}.")
        if not say_comparison(comparison):
            say("Nothing changed." if before else "Nothing is newly failing.")
        if stale := sum(entry.stale for entry in run.entries):
            say(f"Stale, and not compared: {counted(stale, 'cell')} of the missing shards.")
        if gaps[run.matrix]:
            say(f"This result is incomplete: {gaps[run.matrix]}.", "bold")
    if any(comparison.newly_failing for _, _, comparison in results):
        return Exit.FAILING
    return Exit.INCOMPLETE if any(gaps.values()) else Exit.OK
