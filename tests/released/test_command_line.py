"""The released commands, options, exit codes and spec keys still exist, with the same defaults."""

import json

import click
import pytest

from orchestrator.cli.exits import Exit
from orchestrator.cli.program import firstbad as root
from tests.released.pins import assert_kept


def command_facts(command, path):
    yield path
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for one in command.params:
        names = [f"argument {arguments.index(one)}"] if one in arguments else [*one.opts, *one.secondary_opts]
        for name in names:
            yield from (f"{path} {name}: {fact}" for fact in parameter_facts(one))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_facts(subcommand, f"{path} {name}")


def parameter_facts(parameter):
    # Releases of click differ in how they spell "no default", and in when a flag gets its `False`.
    default = parameter.default if isinstance(parameter.default, str | int | float) else None
    takes = "no value" if getattr(parameter, "is_flag", False) else f"nargs={parameter.nargs}"
    yield f"{takes}, default {default or None!r}"
    if parameter.secondary_opts and parameter.default is None:
        yield "neither on nor off by default"
    if not parameter.required:
        yield "optional"
    if parameter.multiple:
        yield "repeatable"
    for choice in getattr(parameter.type, "choices", ()):
        yield f"choice {choice}"


def schema_facts(node, definitions, path):
    """Follow references, so that the names of the classes behind a schema are free to change."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from schema_facts(definitions[node["$ref"].rpartition("/")[2]], definitions, path)
    if "type" in node:
        yield f"{path}: {node['type']}"
    if "default" in node:
        yield f"{path}: default {json.dumps(node['default'])}"
    for choice in node.get("enum", ()):
        yield f"{path}: choice {choice}"
    for name, child in node.get("properties", {}).items():
        yield f"{path}.{name}: " + ("accepted" if name in node.get("required", ()) else "optional")
        yield f"{path}.{name}: accepted"
        yield from schema_facts(child, definitions, f"{path}.{name}")
    for child in (*node.get("anyOf", ()), *node.get("oneOf", ())):
        yield from schema_facts(child, definitions, path)
    for child in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
        yield from schema_facts(child, definitions, f"{path}.*")
    yield from schema_facts(node.get("items"), definitions, f"{path}[]")


def test_commands_and_options_are_kept():
    assert_kept("commands", command_facts(root, "firstbad"))


def test_exit_codes_are_kept():
    assert_kept("exit-codes", [f"{code.name} {code.value}" for code in Exit])


@pytest.mark.parametrize("kind", ["matrix", "case", "hosts"])
def test_spec_keys_are_kept(firstbad, kind):
    schema = firstbad(f"schema {kind}").json
    assert_kept(f"spec-{kind}", schema_facts(schema, schema.get("$defs", {}), kind))
