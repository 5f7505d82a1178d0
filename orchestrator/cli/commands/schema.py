import json

import click


@click.command("schema")
@click.argument("kind", type=click.Choice(["matrix", "case", "hosts"]), default="matrix")
def command(kind: str) -> None:
    """Print the JSON Schema of a spec, for editors."""
    from orchestrator.spec.case import CaseTable
    from orchestrator.spec.hosts import HostsTable
    from orchestrator.spec.matrix import MatrixTable
    from orchestrator.spec.tables import SpecTable

    tables: dict[str, type[SpecTable]] = {"matrix": MatrixTable, "case": CaseTable, "hosts": HostsTable}
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **tables[kind].model_json_schema()}
    click.echo(json.dumps(schema, indent=1))
