import click

from orchestrator.cli import options


@click.command("cases")
@options.as_json
def command(as_json: bool) -> None:
    """List the reproducers that come with firstbad."""
    from orchestrator.cli.terminal import say, say_facts, say_json
    from orchestrator.spec.case import read_case, shipped_cases

    cases = [read_case(path) for path in shipped_cases().values()]
    if as_json:
        fields = ("name", "summary", "source", "requirements", "gpus")
        say_json({"cases": [{name: getattr(case, name) for name in fields} for case in cases]})
    for case in () if as_json else cases:
        say(case.name, "bold")
        spans = [("bisects", f"{span.axis} {span.good} to {span.bad}") for span in case.bisect]
        facts = [
            ("shows", case.summary),
            *spans,
            ("needs", "a GPU" if case.gpus else ""),
            ("report", case.source or ""),
        ]
        say_facts((label, text) for label, text in facts if text)
