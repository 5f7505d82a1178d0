import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.model.errors import BadInput


@click.command("diff")
@click.argument("matrix", required=False, type=click.Path())
@options.as_json
def command(matrix: str | None, as_json: bool) -> int:
    """List what changed between the last two runs of a matrix, or of each."""
    from orchestrator.cli.grids import say_comparison
    from orchestrator.cli.terminal import say, say_json
    from orchestrator.report.compare import compare, incompleteness
    from orchestrator.report.data import comparison_json
    from orchestrator.report.names import matrix_name
    from orchestrator.report.series import latest_runs
    from orchestrator.store.store import Store

    with Store(create=False) as store:
        names = [matrix_name(store, matrix)] if matrix else store.matrices()
        pairs = [latest_runs(store, name) for name in names]
    results = [(run, before, compare(before, run)) for run, before in pairs if run]
    if not results:
        raise BadInput("The store has no run of a matrix. Use `firstbad run` first.")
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
    for run, before, comparison in () if as_json else results:
        against = f"against that of {before.started:%Y-%m-%d %H:%M}" if before else "which is its first"
        say(f"{run.matrix}: the run of {run.started:%Y-%m-%d %H:%M} UTC, {against}.")
        if not say_comparison(comparison):
            say("Nothing changed." if before else "Nothing is newly failing.")
        if gaps[run.matrix]:
            say(f"This result is incomplete: {gaps[run.matrix]}.", "bold")
    if any(comparison.newly_failing for _, _, comparison in results):
        return Exit.FAILING
    return Exit.INCOMPLETE if any(gaps.values()) else Exit.OK
