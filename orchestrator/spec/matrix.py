"""Read and validate a matrix spec."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.requirements import Requirement
from pydantic import ConfigDict, Field

from orchestrator.model.case import Case
from orchestrator.model.cell import ABSENT
from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.model.versions import as_version, holds, satisfies
from orchestrator.spec import case as cases
from orchestrator.spec import tables, values
from orchestrator.spec.declared import declared_range
from orchestrator.spec.pyproject import Project
from orchestrator.spec.requirements import requirement
from orchestrator.spec.tables import Name, SpecTable, Text, Texts, one_or_more
from orchestrator.spec.text import exists, folder_of, is_pipe, read_text, user_path
from orchestrator.system import folders

MAX_ITEMS = 1000
"""A spec may have this many cases, and this many rules of each kind."""


class ValueRange(SpecTable):
    """A selection from the values that exist when the matrix runs."""

    range: Text = ""
    """Give one such as `>=2.6,<2.10`, or `declared` for the project's own."""
    pick: Literal["all", "minor", "major", "nightly"] = "all"
    """`minor` keeps the newest patch release of each minor version."""
    last: int | None = Field(default=None, ge=1)
    """Keep only this many of the newest values."""
    pre: bool = False
    """Include pre-releases."""
    repository: str | None = None
    """List image tags from this repository. The default is the NGC PyTorch image."""


class CommandTable(cases.CaseTable):
    name: str = Field(min_length=1)
    command: Text | list[Text]
    with_: Texts = Field(default_factory=list, alias="with")


class RuleTable(SpecTable):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Texts] = Field(init=False)


class WhenTable(RuleTable):
    with_: Texts = Field(alias="with")


class AxesTable(SpecTable):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[list[Any], one_or_more(Text | ValueRange)]] = Field(init=False)
    env: dict[str, dict[Name, Text]] | None = None
    """Each value of this axis is a named set of environment variables."""


class MatrixTable(SpecTable):
    """Describe a firstbad matrix."""

    name: Text | None = None
    scripts: Texts = Field(default_factory=list, alias="cases")
    """List cases by their shipped names, or by paths relative to this file."""
    case: Annotated[list[CommandTable], one_or_more(CommandTable)] = Field(default_factory=list)
    python: Texts = Field(default_factory=list)
    with_: Texts = Field(default_factory=list, alias="with")
    project: str | None = None
    """Install your own package, such as `.[test]`."""
    override: bool = False
    """Axis values win over the bounds that packages declare."""
    axes: AxesTable = Field(default_factory=AxesTable)
    exclude: Annotated[list[RuleTable], one_or_more(RuleTable)] = Field(default_factory=list)
    when: Annotated[list[WhenTable], one_or_more(WhenTable)] = Field(default_factory=list)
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
    """The spec file, as the user named it."""
    root: Path
    """Commands run in this project folder, and a run records its commit."""
    cases: tuple[Case, ...]
    axes: dict[str, tuple[str | ValueRange, ...]]
    python: str | None = None
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    excludes: tuple[dict[str, str], ...] = ()
    whens: tuple[When, ...] = ()


def find_matrix(name: str | Path) -> Path:
    """Return the path of a spec. `quick` and `matrix/quick.toml` also find the shipped one, from any folder."""
    path = user_path(name)
    if exists(path) and not path.is_dir():
        return path
    shipped = {file.stem: file for file in folders.shipped("matrix").glob("*.toml")}
    if not path.suffix:
        own = [Path(f"{path}.toml"), Path(f"matrix/{path}.toml")]
        if found := next(filter(exists, own), None):
            return found
    if str(path.parent) in (".", "matrix") and path.stem in shipped:
        return shipped[path.stem]
    if not exists(path) and not path.suffix:
        near = nearest(path.stem, [*shipped, *(file.name for file in Path().glob("*.toml"))])
        raise BadInput(f"There is no matrix called {name}.{near} Give the path of a TOML file.")
    return path


def name_in(spec: str | Path) -> str:
    """Return the name that a spec's runs are stored under, even if its cases no longer exist."""
    path = find_matrix(spec)
    return _name(tables.parse(read_text(path, tables.MAX_SPEC_BYTES), str(spec)).get("name"), path)


def read_matrix(name: str | Path, *, needs_cases: bool = True) -> Matrix:
    """Read a matrix spec. If `needs_cases` is false, a spec without cases gets one that runs nothing."""
    path, where = find_matrix(name), str(name)
    if path.suffix == ".py":
        raise BadInput(f'{where} is a script, not a matrix. Name it in a TOML file: cases = ["{where}"].')
    data = tables.parse(read_text(path, tables.MAX_SPEC_BYTES), where)
    _check_shape(data, where)
    table = tables.validate(MatrixTable, data, where)
    base = folder_of(path)
    root = _project_root(base)
    title = _name(table.name, path)
    found = _cases(table, base, root, where) or ([] if needs_cases else [Case(title, root)])
    if not found:
        raise BadInput(
            f'{where}: there is nothing to run. Add cases = ["repro.py"], or a [[case]] with a command.'
        )
    shared = _shared(table, base, root, where)
    found = [case.needing(shared) for case in found]
    params = {name for case in found for name in case.params}
    with at(where, "python"):
        pythons = tuple(dict.fromkeys(values.python_value(python, base) for python in table.python))
    _fill_in_declared(table, shared, root, pythons, params, where)
    axes = _axes(table, list(data.get("axes", {})), params, base, where)
    with at(where, "python"):
        if len(pythons) > 1 and axes.setdefault("python", pythons) != pythons:
            raise BadInput("axes.python lists other versions. Keep one of the two.")
    python = pythons[0] if len(pythons) == 1 else None
    rules = Rules(axes, found, python, table.axes.env or {}, base)
    known = cases.known(table.known, params, base, where)
    builds = cases.builds(table.build, base, where)
    with at(where, "known"):
        for rule in known:
            rules.check_names(rule.where)
    with at(where, "exclude"):
        excludes = tuple(rules.before_resolving(rule.__pydantic_extra__) for rule in table.exclude)
    with at(where, "when"):
        whens = tuple(
            When(
                rules.before_resolving(rule.__pydantic_extra__),
                tuple(requirement(line, base) for line in rule.with_),
            )
            for rule in table.when
        )
    return Matrix(
        name=title,
        spec=where,
        root=root,
        cases=tuple(
            replace(case, override=table.override, known=case.known + known, builds=case.builds | builds)
            for case in found
        ),
        axes=axes,
        python=python,
        variables=table.axes.env or {},
        excludes=excludes,
        whens=whens,
    )


def axis_entry(axis: str, given: object, params: Collection[str], base: Path, where: str) -> str | ValueRange:
    """Parse one item of an axis's list into a value or a range."""
    if isinstance(given, list):
        raise BadInput(f"{where}: A list cannot hold another list.")
    text = str(given).lower() if isinstance(given, bool) else str(given)
    if axis in params or axis == "env":
        if isinstance(given, dict) or "\0" in text:
            raise BadInput(f"{where}: List the values as plain text.")
        return text
    if text.strip().lower() in ("all", "*"):
        given = {}
    elif values.is_range(text):
        given = {"range": text}
    found = tables.validate(ValueRange, given, where) if isinstance(given, dict) else None
    with at(where):
        if found is None:
            return values.axis_value(axis, text, base)
        if axis == "cuda":
            raise BadInput('List the builds, as in ["cpu", "cu126"].')
        if found.repository and axis != "image":
            raise BadInput("Only images have a repository. List a package's as git+ADDRESS@REFERENCE.")
        return found.model_copy(update={"range": values.version_range(found.range)})


def _name(given: object, path: Path) -> str:
    return str(given or "").strip() or (
        "matrix" if path.is_relative_to("/dev") or is_pipe(path) else path.stem
    )


def _check_shape(data: dict[str, Any], where: str) -> None:
    """Report common mistakes for which validation would give a misleading message."""
    for key in ("cases", "case", "exclude", "when", "known"):
        if isinstance(data.get(key), list) and len(data[key]) > MAX_ITEMS:
            raise BadInput(f"{where}: {key}: There are {len(data[key]):,}, and the limit is {MAX_ITEMS:,}.")
    for key, kind, advice in [
        ("case", str, "Scripts are listed under cases"),
        ("cases", dict, "A command goes in a [[case]] table"),
    ]:
        if any(isinstance(value, kind) for value in tables.as_list(data.get(key))):
            raise BadInput(f"{where}: {key}: {advice}.")
    for key in ("axes", "exclude", "when", "known"):
        for table in tables.as_list(data.get(key)):
            strays = {"cases", "project", "override", *(["with"] if key != "when" else [])}
            for stray in strays.intersection(table if isinstance(table, dict) else ()):
                raise BadInput(f"{where}: {key}.{stray}: {tables.misplaced(stray)}")
    for key in data.keys() & {"torch", "transformers", "deepspeed", "cuda", "image", "env"}:
        raise BadInput(f"{where}: {key}: Put it below an [axes] line.")


def _project_root(base: Path) -> Path:
    markers = ("pyproject.toml", "setup.py", ".git")
    above = (folder for folder in (base, *base.parents) if folder != Path.home())
    return next((folder for folder in above if any(exists(folder / name) for name in markers)), base)


def _shared(table: MatrixTable, base: Path, root: Path, where: str) -> list[str]:
    """Return the requirements of every case. `.` means the project root, even in matrix/nightly.toml."""

    def read(line: str) -> str:
        return requirement(line, root if re.fullmatch(r"(-e\s*)?\./?(\[.*\])?", line.strip()) else base)

    with at(where, "with"):
        shared = list(map(read, table.with_))
    with at(where, "project"):
        if table.project:
            # Always a path: a bare name must not fetch a stranger's package from the index.
            bare = re.match(r"\w", table.project) and "://" not in table.project
            shared.append(read(f"./{table.project}" if bare else table.project))
    return shared


def _cases(table: MatrixTable, base: Path, root: Path, where: str) -> list[Case]:
    with at(where, "cases"):
        found = [cases.find_case(script, base) for script in table.scripts]
    found += [_command(entry, root, where) for entry in table.case]
    with at(where, "cases"):
        for name, count in Counter(case.name for case in found).items():
            if count > 1:
                raise BadInput(f"Two are called {name}. Rename one.")
            if "|" in name or not name.isprintable():
                raise BadInput(f"The name {name!r} holds | or a control character. Rename it.")
    return found


def _command(table: CommandTable, root: Path, where: str) -> Case:
    with at(where, f"case {table.name}"):
        case = cases.command_case(table.command, root, table.name.strip())
        case = case.needing(requirement(line, root) for line in table.with_)
    return cases.declared(case, table, f"{where}: case {table.name}")


def _fill_in_declared(
    table: MatrixTable, shared: list[str], root: Path, pythons: tuple[str, ...], params: set[str], where: str
) -> None:
    """Replace the word `declared`, as a value or as a range, by the project's own range for that package."""
    folder = Path(split_extras(shared[-1])[0]) if table.project else root
    python = next((python for python in pythons if as_version(python)), None)
    for key, entries in table.axes.__pydantic_extra__.items():
        for position, given in enumerate(entries if key not in params else ()):
            entry = given if isinstance(given, dict) else {"range": given}
            if str(entry.get("range")).strip().lower() == "declared":
                with at(where, f"axes.{key}"):
                    project, name = Project.at(folder), values.axis_name(key)
                    own = project.table("project").get("requires-python", "") if name == "python" else None
                    entries[position] = entry | {
                        "range": declared_range(project, name, python) if own is None else own
                    }


def _axes(
    table: MatrixTable, order: list[str], params: set[str], base: Path, where: str
) -> dict[str, tuple[str | ValueRange, ...]]:
    axes: dict[str, tuple[str | ValueRange, ...]] = {}
    for key in order:
        given = list(table.axes.env or ()) if key == "env" else table.axes.__pydantic_extra__[key]
        with at(where, f"axes.{key}"):
            axis = values.axis_name(key, params)
            if axis in axes or (axis == "env" and key != axis):
                raise BadInput(f"This is the axis {axis}. Give it once, under that name.")
            if axis == "case":
                raise BadInput("Cases are not listed as an axis. Use cases = [...] or [[case]].")
            if not given:
                raise BadInput("It has no values.")
            if inner := _dotted(given[0]):
                raise BadInput(f'A name with a dot needs quotes: "{key}.{inner}".')
        axes[axis] = tuple(axis_entry(axis, value, params, base, f"{where}: axes.{key}") for value in given)
    return axes


def _dotted(given: object) -> str | None:
    """Return the second part of an unquoted name such as `ruamel.yaml`, which TOML reads as a table."""
    items = given.items() if isinstance(given, dict) else ()
    return next(
        (
            key
            for key, value in items
            if isinstance(value, list) and not nearest(key, [*ValueRange.model_fields, "versions", "values"])
        ),
        None,
    )


@dataclass(frozen=True)
class Rules:
    """The axes, cases and variable sets that a matrix's rules can refer to."""

    axes: Collection[str]
    cases: Sequence[Case]
    python: str | None
    sets: Collection[str]
    base: Path

    def before_resolving(self, table: Mapping[str, list[str]]) -> dict[str, str]:
        """Rewrite the conditions of an `exclude` or a `when` in terms of axes and `case` only.

        Anything that is not an axis has one value in each case, so a condition on it only selects cases.
        """
        params = {name for case in self.cases for name in case.params}
        found = values.conditions(table, params, self.base)
        if not found:
            raise BadInput('It has no condition. Add one, such as torch = "<2.3".')
        self.check_names(found)
        fixed = {key: text for key, text in found.items() if key not in {*self.axes, *params, "case"}}
        if not fixed:
            return found
        cases = [case for case in self.cases if satisfies(case.name, found.get("case", case.name))]
        facts = {case.name: self._fixed(case) for case in cases}
        for key in fixed:
            self._check_fixed(key, facts, [*self.axes, *params])
        chosen = [
            name
            for name, known in facts.items()
            if holds(fixed, {key: known.get(key) or ABSENT for key in fixed})
        ]
        return {key: text for key, text in found.items() if key not in fixed} | {"case": "|".join(chosen)}

    def check_names(self, conditions: Mapping[str, str]) -> None:
        named: dict[str, Collection[str]] = {"case": [case.name for case in self.cases], "env": self.sets}
        for key in named.keys() & conditions.keys():
            for name in conditions[key].split("|"):
                if name not in named[key]:
                    raise BadInput(f"There is no {key} called {name}.{nearest(name, named[key])}")

    def _fixed(self, case: Case) -> dict[str, str | None]:
        """Return the versions that a case fixes. None stands for a version that only resolving will tell."""
        python = case.python or self.python
        facts = {"python": python if as_version(python or "") else None, "cuda": "default", "image": ABSENT}
        for line in case.requirements:
            if name := name_of(line):
                pins = [
                    specifier.version
                    for specifier in Requirement(line).specifier
                    if specifier.operator == "=="
                ]
                facts[name] = next(filter(as_version, pins), facts.get(name))
        return facts

    @staticmethod
    def _check_fixed(key: str, facts: Mapping[str, Mapping[str, str | None]], axes: Collection[str]) -> None:
        if not any(key in known for known in facts.values()):
            others = [*axes, *(name for known in facts.values() for name in known), "case"]
            raise BadInput(f"{key} is not an axis, and no case pins it.{nearest(key, others)}")
        for case, known in facts.items():
            if key in known and known[key] is None:
                fix = 'set python = "3.11"' if key == "python" else f"pin it as {key}==VERSION"
                raise BadInput(
                    f"The version of {key} in {case} is not known before it is resolved. "
                    f"Make {key} an axis, or {fix}."
                )
