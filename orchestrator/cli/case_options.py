"""Build a case from the options that commands share."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click

from orchestrator.cli.options import Given
from orchestrator.cli.terminal import never_show
from orchestrator.model.case import Case
from orchestrator.model.cell import ABSENT
from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.spec import tables, values
from orchestrator.spec.case import command_case, data_links, find_case, read_quantity, with_tolerance
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.requirements import read_requirements, requirement
from orchestrator.spec.text import is_pipe


def case_of(given: Given) -> tuple[Case, dict[str, str]]:
    """Return the case, and the axes that the options fix at one value."""
    case, held = _as_given(given)
    if given["group"] or given["extra"]:
        case = OwnProject(case, _names(given["group"]), _names(given["extra"]), folder=Path.cwd()).case
    return case, held


def project_of(given: Given) -> tuple[OwnProject, dict[str, str]]:
    """Do as `case_of` does, for a command that is about the user's project. Its -r files are the project's own."""
    case, held = _as_given(given | {"requirements": ()})
    files = [file.absolute() for file in given["requirements"]]
    return OwnProject(case, _names(given["group"]), _names(given["extra"]), files, Path.cwd()), held


def _names(values: Iterable[str]) -> list[str]:
    return [name for value in values for name in value.replace(",", " ").split()]


def _as_given(given: Given) -> tuple[Case, dict[str, str]]:
    never_show(given["secrets"])
    if given["script"] and given["case"]:
        raise BadInput("Give a script or --case, not both. A command goes after `--`.")
    if name := given["script"] or given["case"]:
        case = find_case(name)
        case = replace(case, command=(*case.command, *given["words"]))
    elif words := given["words"]:
        case = command_case(words[0] if len(words) == 1 else words, secrets=given["secrets"])
    else:
        raise BadInput("Say what to run: a script, --case NAME, or a command after `--`.")
    for path in given["requirements"]:
        listed = read_requirements(path)
        case = replace(case.needing(listed.requirements), constraints=case.constraints + listed.constraints)
        case = replace(
            case,
            requirement_files=(*case.requirement_files, *([] if is_pipe(path) else [path.absolute()])),
            index_options=case.index_options + listed.options,
        )
        for line in listed.ignored:
            click.echo(f"Ignored in {path}: {line}", err=True)
    case, held = with_options(case, given)
    for key in ("pass_on", "fail_on_text"):
        with at(f"--{key.replace('_', '-')}"):
            case = case if given[key] is None else replace(case, **{key: tables.pattern(given[key])})  # type: ignore[arg-type]
    with at("--compare"):
        quantity = case.compare if given.get("compare") is None else read_quantity(given["compare"])
    case = replace(case, compare=with_tolerance(quantity, given.get("rtol"), given.get("atol")))
    if given.get("compare") and given["expect"] is None:
        case = replace(case, expect=None)  # The case's own is about its failure, which is not what is asked.
    with at("--data"):
        data = data_links(given["data"], Path.cwd())
    with at("--env"):
        variables = dict(map(_variable, given["env"]))
    case = replace(
        case,
        override=given["override"] or case.override,
        gpus=case.gpus if given["gpus"] is None else given["gpus"],
        data=case.data | data,
        env=case.env | variables,
    )
    params = pairs("--param", given["param"])
    for name in params.keys() - case.params.keys():
        raise BadInput(f"--param: {case.name} has no parameter called {name}.{nearest(name, case.params)}")
    return case, held | params


def with_options(case: Case, given: Given) -> tuple[Case, dict[str, str]]:
    """Apply the options that a case from a bug report takes too, and return it with the axes that they fix."""
    with at("--with"):
        case = case.needing([requirement(line, Path.cwd()) for line in given["with_"]])
    with at("--expect"):
        case = case if given["expect"] is None else replace(case, expect=tables.pattern(given["expect"]))
    case = replace(
        with_secrets(case, given["secrets"]),
        python=values.python_value(given["python"]) if given["python"] else case.python,
        timeout=given["timeout"] or case.timeout,
    )
    held = {axis: values.axis_value(axis, given[axis], Path()) for axis in ("cuda", "image") if given[axis]}
    if given["python"] and (given.get("axis") in ("python", "image") or held.get("image", ABSENT) != ABSENT):
        raise BadInput(
            "--python would have no effect, as the axis or the image decides the Python. Leave it out."
        )
    return case, held


def with_secrets(case: Case, names: Iterable[str]) -> Case:
    with at("--secret"):
        case = replace(case, secrets=tuple(dict.fromkeys([*case.secrets, *map(tables.variable_name, names)])))
    never_show(case.secrets)
    return case


def pairs(option: str, texts: Iterable[str]) -> dict[str, str]:
    found = {}
    for text in texts:
        name, sign, value = text.partition("=")
        if not sign:
            raise BadInput(f"{option}: Write it as NAME=VALUE, not {text!r}.")
        found[name.strip()] = value
    return found


def _variable(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign and tables.variable_name(name) not in os.environ:
        raise BadInput(f"{name} is not set in your shell. Give it as {name}=VALUE.")
    return tables.variable_name(name), value if sign else os.environ[name]
