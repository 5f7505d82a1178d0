"""The matrix spec."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput, nearest
from orchestrator.spec import case as cases
from orchestrator.spec import tables, values
from orchestrator.spec.requirements import requirement
from orchestrator.spec.tables import Name, Table, Text, Texts, at
from orchestrator.spec.text import read_text
from orchestrator.system import folders


class Range(Table):
    """The values that exist when the matrix runs."""

    range: Text = ""
    pick: Literal["all", "minor", "major", "nightly"] = "all"
    """`minor` is the newest patch of each minor version."""
    last: int | None = Field(default=None, ge=1)
    """Keep only so many of the newest."""
    pre: bool = False
    """Include pre-releases."""
    repository: str | None = None
    """For images: where the tags are listed. The NGC PyTorch image by default."""


class CommandTable(cases.CaseTable):
    name: str = Field(min_length=1)
    command: str | list[Text]
    with_: Texts = Field(default_factory=list, alias="with")


class RuleTable(Table):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Texts] = Field(init=False)


class WhenTable(RuleTable):
    with_: Texts = Field(alias="with")


class AxesTable(Table):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[
        str,
        Annotated[
            list[Any],
            BeforeValidator(tables.as_list, json_schema_input_type=list[Text | Range] | Text | Range),
        ],
    ] = Field(init=False)
    env: dict[str, dict[Name, Text]] | None = None
    """Named sets of environment variables."""


class MatrixTable(Table):
    """A firstbad matrix."""

    name: Text | None = None
    scripts: Texts = Field(default_factory=list, alias="cases")
    """Shipped names, or paths relative to this file."""
    case: list[CommandTable] = Field(default_factory=list)
    python: Texts = Field(default_factory=list)
    with_: Texts = Field(default_factory=list, alias="with")
    project: str | None = None
    """Your own package, such as `.[test]`."""
    override: bool = False
    """Axis values win over the bounds that packages declare."""
    axes: AxesTable = Field(default_factory=AxesTable)
    exclude: list[RuleTable] = Field(default_factory=list)
    when: list[WhenTable] = Field(default_factory=list)
    known: cases.KnownTables = Field(default_factory=list)
    build: dict[str, cases.BuildTable] = Field(default_factory=dict)


@dataclass(frozen=True)
class When:
    where: dict[str, str]
    requirements: tuple[str, ...]


@dataclass(frozen=True)
class Matrix:
    name: str
    spec: str
    """The file, as the user named it."""
    root: Path
    """The project: where commands run, and whose commit a run is stamped with."""
    cases: tuple[Case, ...]
    axes: dict[str, tuple[str | Range, ...]]
    python: str | None = None
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    excludes: tuple[dict[str, str], ...] = ()
    whens: tuple[When, ...] = ()


def find_matrix(name: str | Path) -> Path:
    """A file, or a shipped matrix: `quick`, and `matrix/quick.toml` from any folder."""
    path = Path(name).expanduser()
    shipped = {one.stem: one for one in folders.shipped("matrix").glob("*.toml")}
    if not path.is_file() and str(path.parent) in (".", "matrix") and path.stem in shipped:
        return shipped[path.stem]
    if not path.exists() and not path.suffix:
        raise BadInput(
            f"There is no matrix called {name}.{nearest(path.stem, shipped)} Give the path of a TOML file."
        )
    return path


def read_matrix(name: str | Path) -> Matrix:
    path, where = find_matrix(name), str(name)
    data = tables.parse(read_text(path, tables.MAX_SPEC_BYTES), where)
    table = tables.validate(MatrixTable, data, where)
    base = path.resolve().parent
    with at(where, "with"):
        shared = tuple(requirement(line, base) for line in table.with_)
    root = _project_root(base)
    with at(where, "project"):
        if table.project:
            # `.` in matrix/nightly.toml means the project, not the folder of specs.
            shared += (
                requirement(table.project, root if re.fullmatch(r"\./?(\[.*\])?", table.project) else base),
            )
    with at(where, "cases"):
        found = [cases.find_case(one, base) for one in table.scripts]
    found += [_command(one, root, where) for one in table.case]
    if not found:
        raise BadInput(
            f'{where}: there is nothing to run. Add cases = ["repro.py"], or a [[case]] with a command.'
        )
    names = [case.name for case in found]
    if twice := next((one for one in names if names.count(one) > 1), None):
        raise BadInput(f"{where}: cases: two are called {twice}. Rename one.")
    params = {name for case in found for name in case.params}
    axes = _axes(table, list(data.get("axes", {})), params, base, where)
    with at(where, "python"):
        pythons = [values.python_value(one) for one in table.python]
        if len(pythons) > 1:
            axes.setdefault("python", tuple(pythons))
    known = cases.known(table.known, params, base, where)
    builds = cases.builds(table.build, base, where)
    rules = _Rules({*axes, *params}, params, names, list(table.axes.env or ()), base, where)
    with at(where, "when"):
        needs = [tuple(requirement(line, base) for line in one.with_) for one in table.when]
    return Matrix(
        name=table.name or path.stem,
        spec=where,
        root=root,
        cases=tuple(
            replace(
                case.needing(shared),
                override=table.override,
                known=case.known + known,
                builds=case.builds | builds,
            )
            for case in found
        ),
        axes=axes,
        python=pythons[0] if len(pythons) == 1 else None,
        variables=table.axes.env or {},
        excludes=tuple(rules.read("exclude", one) for one in table.exclude),
        whens=tuple(When(rules.read("when", one), need) for one, need in zip(table.when, needs, strict=True)),
    )


def _project_root(base: Path) -> Path:
    markers = ("pyproject.toml", "setup.py", ".git")
    above = (folder for folder in (base, *base.parents) if folder != Path.home())
    return next((folder for folder in above if any((folder / name).exists() for name in markers)), base)


def _command(table: CommandTable, root: Path, where: str) -> Case:
    with at(where, f"case {table.name}"):
        case = cases.command_case(table.command, root, table.name)
        case = case.needing(requirement(line, root) for line in table.with_)
    return cases.declared(case, table, f"{where}: case {table.name}")


def _axes(
    table: MatrixTable, order: list[str], params: set[str], base: Path, where: str
) -> dict[str, tuple[str | Range, ...]]:
    axes: dict[str, tuple[str | Range, ...]] = {}
    for key in order:
        given = list(table.axes.env or ()) if key == "env" else table.axes.__pydantic_extra__[key]
        with at(where, f"axes.{key}"):
            axis = values.axis_name(key, params)
            if axis in axes or (axis == "env" and key != axis):
                raise BadInput(f"This is the axis {axis}. Give it once, under that name.")
            if not given:
                raise BadInput("It has no values.")
        axes[axis] = tuple(_value(axis, one, params, base, f"{where}: axes.{key}") for one in given)
    return axes


def _value(axis: str, given: object, params: set[str], base: Path, where: str) -> str | Range:
    if isinstance(given, list):
        raise BadInput(f"{where}: A list cannot hold another list.")
    text = str(given).lower() if isinstance(given, bool) else str(given)
    if axis in params or axis == "env":
        return text
    if text == "all" or values.is_range(text):
        given = {"range": "" if text == "all" else text}
    found = tables.validate(Range, given, where) if isinstance(given, dict) else None
    try:
        if found is None:
            return values.axis_value(axis, text, base)
        if axis == "cuda":
            raise BadInput('List the builds, as in ["cpu", "cu126"].')
        return found.model_copy(update={"range": values.version_range(found.range)})
    except BadInput as error:
        raise BadInput(f"{where}: {error}") from None


@dataclass(frozen=True)
class _Rules:
    axes: set[str]
    params: set[str]
    cases: list[str]
    sets: list[str]
    base: Path
    where: str

    def read(self, key: str, table: RuleTable) -> dict[str, str]:
        with at(self.where, key):
            found = values.conditions(table.__pydantic_extra__, self.params, self.base)
            if not found:
                raise BadInput('It names no axis. Add a condition, such as torch = "<2.3".')
            for axis in found.keys() - self.axes - {"case"}:
                raise BadInput(f"{axis} is not an axis of this matrix.{nearest(axis, self.axes)}")
            for axis, names in [("case", self.cases), ("env", self.sets)]:
                for name in set(found[axis].split("|") if axis in found else ()) - set(names):
                    raise BadInput(f"There is no {axis} called {name}.{nearest(name, names)}")
            return found
