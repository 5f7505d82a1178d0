"""Read a case, which is a script with a PEP 723 header or a command in the user's project."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from orchestrator.model.addresses import redacted, without_credentials
from orchestrator.model.case import DEFAULT_TIMEOUT, Build, Case, CommitWheels, Known, Launcher, Span
from orchestrator.model.cell import SETTING_AXES
from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.model.quantity import Quantity
from orchestrator.model.requirement import name_of
from orchestrator.model.secrets import Secrets
from orchestrator.spec import tables, values
from orchestrator.spec.header import read_header
from orchestrator.spec.notebook import SUFFIX, is_notebook, read_notebook
from orchestrator.spec.requirements import package_name, requirement
from orchestrator.spec.tables import Name, Pattern, Seconds, SpecTable, Text, Texts, one_or_more
from orchestrator.spec.text import exists, read_script, user_path
from orchestrator.spec.unrun_tests import runner_needed
from orchestrator.spec.uv_run import with_uv_requirements
from orchestrator.system import folders

_MANY_NODES = re.compile(r"--(?:nnodes|num[_-]nodes|num[_-]machines)[= ](?!1(?::1)?(?:\s|$))|--hostfile\b")
_ONE_NODE = "A probe runs on one host, so a launch over several nodes is not possible. Use nproc on one node."

_KINDS = ("output", "time", "memory", "metric", "file")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".joblib")


class KnownTable(SpecTable):
    """Declare a known failure by axis or package names and their ranges, such as `torch = ">=2.6"`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Texts] = Field(init=False)
    expect: Pattern | None = None
    reason: str = ""


class BuildTable(SpecTable):
    source: str | None = None
    """Build from this git+ URL. Without one, the index's source distribution is built."""
    env: dict[Name, Text] = Field(default_factory=dict)
    requires: Texts = Field(default_factory=list)
    options: Texts = Field(default_factory=list)
    """An option such as --cpp_ext goes to setup.py, and KEY=VALUE goes to the build backend as a config setting."""


class CommitsTable(SpecTable):
    """Say how a search through a package's commits gets each one's wheel."""

    wheels: str | None = None
    """Take it from this index, page or file, in whose address `{commit}` stands for the commit."""
    build: str | None = None
    """Run this command in one kept checkout. It leaves the wheel in `dist`."""


class SpanTable(SpecTable):
    package: str | None = None
    axis: str | None = None
    good: Text | None = None
    bad: Text | None = None


KnownTables = Annotated[list[KnownTable], one_or_more(KnownTable)]


class CaseTable(SpecTable):
    """Describe a case, as the `[tool.firstbad]` table in a script's header."""

    summary: str = ""
    source: str | None = None
    """The failure was reported at this URL."""
    expect: Pattern | None = None
    """A pattern for the failure that the case is about."""
    pass_on: Pattern | None = None
    """End the run as passed once its output matches this pattern."""
    fail_on_text: Pattern | None = None
    """Fail the run if its output matches this pattern."""
    compare: str | None = None
    """Look for a change in output, time, memory, metric:REGEX or file:PATH, and not for a failure."""
    rtol: float | None = None
    atol: float | None = None
    baseline: dict[str, Text] = Field(default_factory=dict)
    """In a matrix, compare each cell with the one that has these values, such as `{ numpy = "1.26.4" }`."""
    timeout: Seconds = DEFAULT_TIMEOUT
    python: Text | None = None
    launcher: Launcher = "python"
    args: Texts = Field(default_factory=list)
    nproc: int = Field(default=1, ge=1, le=1024)
    nnodes: int = 1
    gpus: int | None = Field(default=None, ge=0)
    params: dict[Name, Texts] = Field(default_factory=dict)
    files: Texts = Field(default_factory=list)
    data: Texts = Field(default_factory=list)
    env: dict[Name, Text] = Field(default_factory=dict)
    secrets: Annotated[list[Name], one_or_more(str)] = Field(default_factory=list)
    known: KnownTables = Field(default_factory=list)
    build: dict[str, BuildTable] = Field(default_factory=dict)
    commits: dict[str, CommitsTable] = Field(default_factory=dict)
    bisect: Annotated[list[SpanTable], one_or_more(SpanTable)] = Field(default_factory=list)


class _ToolTable(SpecTable):
    model_config = ConfigDict(extra="allow")
    firstbad: CaseTable = Field(default_factory=CaseTable)


class _Header(SpecTable):
    dependencies: Texts = Field(default_factory=list)
    requires_python: Text | None = Field(default=None, alias="requires-python")
    tool: _ToolTable = Field(default_factory=_ToolTable)


def shipped_cases() -> dict[str, Path]:
    return {path.stem: path for path in sorted(folders.shipped("reproducers").glob("*.py"))}


def find_case(name: str | Path, base: Path | None = None) -> Case:
    """Return a shipped case by its name, or read a script by its path."""
    shipped = shipped_cases()
    path = (base or Path()) / user_path(name)
    known = shipped.get(str(name).lower().replace("-", "_"))
    if known and not path.is_file():
        return replace(read_case(known), shipped=True)
    if not exists(path) and not path.suffix and os.sep not in str(name):
        near = nearest(str(name), [*shipped, *(script.name for script in path.parent.glob("*.py"))])
        raise BadInput(f"There is no case called {name}.{near} `firstbad cases` lists the shipped ones.")
    return read_case(path)


def read_case(path: Path) -> Case:
    where = str(path)
    if path.suffix in (".sh", ".toml"):
        raise BadInput(f"{where} is not a Python script. To run anything else, put its command after `--`.")
    notebook = read_notebook(path) if path.suffix == SUFFIX else None
    text = notebook.script if notebook else read_script(path)
    if is_notebook(text):
        # Python would take it for a dictionary, and pass.
        raise BadInput(f"{where} is a notebook. Give it a name that ends in {SUFFIX}.")
    header = _checked_header(read_header(text, where), where)
    root = path.resolve().parent
    with at(where, "dependencies"):
        requirements = tuple(requirement(line, root) for line in header.dependencies)
    with at(where, "requires-python"):
        # A bare 3.11 would leave out 3.11.7.
        wanted = re.sub(r"^(3\.\d+)$", r"\1.*", (header.requires_python or "").strip())
        pythons = values.version_range(wanted) or None
    script = path.resolve().name
    name = Path(script).stem if path.parent == Path("/dev") else path.stem
    case = Case(name, root, script, requirements=requirements, requires_python=pythons)
    table = header.tool.firstbad
    if notebook:
        return notebook.completing(declared(case, table, where))
    if "launcher" not in table.model_fields_set and (runner := runner_needed(path.resolve())):
        table = table.model_copy(update={"launcher": runner})
        if runner == "pytest" and runner not in map(name_of, requirements):
            case = replace(case, requirements=(*requirements, runner))
    return declared(case, table, where)


def _checked_header(data: dict[str, Any], where: str) -> _Header:
    for key in data.keys() & CaseTable.model_fields.keys():
        raise BadInput(f"{where}: {key}: Put it below a `# [tool.firstbad]` line.")
    header = tables.validate(_Header, data, where)
    for tool in header.tool.model_extra or ():
        if get_close_matches(tool.lower(), ["firstbad"], cutoff=0.8):
            raise BadInput(f"{where}: tool.{tool}: Did you mean [tool.firstbad]?")
    return header


def command_case(
    command: str | Sequence[str],
    root: Path | None = None,
    name: str | None = None,
    secrets: Sequence[str] = (),
) -> Case:
    """Return a case that runs a command in a copy of the project, through a shell if it needs one.

    Without a `name`, it is called after its first words. Those that hold one of the `secrets` are passed over.
    """
    if isinstance(command, str):
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise BadInput(f"Cannot read the command {command!r}: {error}.") from None
        shell = re.search(r"[|&;<>$`*\n]|^\w+=", re.sub(r"'[^']*'", "", command))
        label, argv = words, ["sh", "-c", command] if shell else words
    else:
        label = argv = list(command)
    if not label or not label[0]:
        raise BadInput("The command is empty.")
    if _MANY_NODES.search(" ".join(label)):
        raise BadInput(_ONE_NODE)
    hidden = Secrets({variable: os.environ.get(variable, "") for variable in secrets})
    plain = [word for word in label if re.fullmatch(r"[\w./][\w./:-]*", word) and not hidden.find(word)]
    name = name or "-".join(Path(word).stem for word in plain[:2]) or "command"
    case = Case(name, (root or Path.cwd()).resolve(), command=tuple(argv), secrets=tuple(secrets))
    return with_uv_requirements(case)


def declared(case: Case, table: CaseTable, where: str) -> Case:
    """Return the case with the settings of its table applied."""
    with at(where, "nnodes"):
        if table.nnodes != 1:
            raise BadInput(_ONE_NODE)
    with at(where, "params"):
        for name, options in table.params.items():
            if name in (*SETTING_AXES, "case", "port") or not options:
                raise BadInput(f"{name} needs {'another name' if options else 'at least one value'}.")
    with at(where, "launcher"):
        if not case.script and table.launcher != "python":
            raise BadInput(
                "It is for scripts. Write the launcher into the command, with {port} for a free port."
            )
    with at(where, "python"):
        python = values.python_value(table.python, case.root) if table.python else case.python
    with at(where, "data"):
        data = data_links(table.data, case.root)
    with at(where, "compare"):
        quantity = None if table.compare is None else read_quantity(table.compare)
        quantity = with_tolerance(quantity, table.rtol, table.atol)
    with at(where, "baseline"):
        if table.baseline and not quantity:
            raise BadInput('Say what to compare with it, as in compare = "output".')
        given = {values.axis_name(name, table.params): value for name, value in table.baseline.items()}
        baseline = {
            name: value if name in table.params else values.axis_value(name, value, case.root)
            for name, value in given.items()
        }
    with at(where, "bisect"):
        spans = tuple(_span(span, table.params) for span in table.bisect)
    commits = {}
    for name, source in table.commits.items():
        with at(where, f"commits.{name}"):
            commits[package_name(name)] = commit_wheels(source.wheels, source.build)
    return replace(
        case,
        commits=commits,
        command=(*case.command, *table.args),
        summary=table.summary,
        source=table.source,
        builds=builds(table.build, case.root, where),
        python=python,
        launcher=table.launcher,
        nproc=table.nproc,
        gpus=table.gpus,
        timeout=table.timeout,
        params={name: tuple(dict.fromkeys(options)) for name, options in table.params.items()},
        files=tuple(table.files),
        data=data,
        env=table.env,
        secrets=tuple(table.secrets),
        expect=table.expect,
        pass_on=table.pass_on,
        fail_on_text=table.fail_on_text,
        known=known(table.known, table.params, case.root, where),
        bisect=spans,
        compare=quantity,
        baseline=baseline,
    )


def data_links(paths: Iterable[str], base: Path) -> dict[str, str]:
    """Map names in the working folder to data paths.

    A path inside `base` keeps its relative path. Any other is named after its last component.
    """
    links: dict[str, str] = {}
    for text in paths:
        path = Path(os.path.normpath(base / user_path(text)))
        if not exists(path):
            near = nearest(
                path.name, (sibling.name for sibling in path.parent.glob("*")) if exists(path.parent) else ()
            )
            raise BadInput(f"There is no file or folder {text}.{near}")
        if base.is_relative_to(path):
            raise BadInput(f"{text} holds the case itself. Name the data's own folder.")
        name = str(path.relative_to(base)) if path.is_relative_to(base) else path.name
        if links.setdefault(name, str(path)) != str(path):
            raise BadInput(
                f"{text} and {links[name]} would both be called {name}. Name a folder that holds both."
            )
    return {
        name: path for name, path in links.items() if not any(str(up) in links for up in Path(name).parents)
    }


def builds(given: Mapping[str, BuildTable], base: Path, where: str) -> dict[str, Build]:
    found = {}
    for name, table in given.items():
        with at(where, f"build.{name}"):
            if table.source and not table.source.startswith("git+"):
                raise BadInput(
                    "source should be a git address, such as git+https://github.com/NVIDIA/apex@25.04."
                )
            source = table.source and values.axis_value(package_name(name), table.source, base)
            needs = tuple(requirement(line, base) for line in table.requires)
            found[package_name(name)] = Build(
                source, table.env, needs, tuple(map(_config_setting, table.options))
            )
    return found


def commit_wheels(address: str | None, command: str | None) -> CommitWheels:
    """Check an address template or a build command for a package's commits."""
    address, command = (address or "").strip(), (command or "").strip()
    if bool(address) == bool(command):
        raise BadInput("Give either the address of the commits' wheels or a build command.")
    if "\0" in command:
        raise BadInput("The build command has a null character in it.")
    if address and not re.fullmatch(r"https?://[^\s{}?#]+/[^\s{}?#]*", address.replace("{commit}", "0" * 40)):
        raise BadInput(
            f"{redacted(address)} is not an http address without a query, as in https://wheels.vllm.ai/{{commit}}."
        )
    if address and "{commit}" not in address:
        raise BadInput(f"Put {{commit}} into {redacted(address)}, where the commit's full hash goes.")
    if address != without_credentials(address):
        raise BadInput(f"Keep the login for {redacted(address)} in ~/.netrc, and not in the address.")
    return CommitWheels(address.rstrip("/") or None, command or None)


def _config_setting(option: str) -> str:
    """Return a build option as KEY=VALUE. It may have been pasted from a pip command."""
    option = re.sub(r"^(?:--config-settings?[= ]|-C ?)\s*([\"']?)(.*)\1$", r"\2", option.strip())
    if re.fullmatch(r"(?:--(?:build|global)-option|\w[\w.-]*)=.*", option):
        return option
    if not option.startswith("-") or option.startswith(("--config-setting", "--no-build-isolation")):
        raise BadInput(
            f'{option!r} is not a build option. Write one for setup.py, as "--cpp_ext", or "KEY=VALUE".'
        )
    return f"--build-option={option}"


def known(given: Iterable[KnownTable], params: Iterable[str], base: Path, where: str) -> tuple[Known, ...]:
    with at(where, "known"):
        return tuple(
            Known(values.conditions(rule.__pydantic_extra__, set(params), base), rule.expect, rule.reason)
            for rule in given
        )


def _span(table: SpanTable, params: Mapping[str, object]) -> Span:
    name = table.package or table.axis
    if not name:
        raise BadInput("Name a package or an axis.")
    if table.package and table.axis:
        raise BadInput("Name a package or an axis, not both.")
    return Span(values.axis_name(name, params), table.good, table.bad)


def read_quantity(text: str) -> Quantity:
    name, _, detail = text.lstrip().partition(":")
    kind: Any = name.strip().lower()
    if kind not in _KINDS:
        raise BadInput(
            f"{text!r} is not output, time, memory, metric:REGEX or file:PATH.{nearest(kind, _KINDS)}"
        )
    if kind == "metric":
        if not detail or not re.compile(tables.pattern(detail)).groups:
            raise BadInput(r"The pattern needs a group round the number, as in 'metric:loss: (\S+)'.")
        return Quantity(kind, detail)
    if kind == "file":
        return Quantity(kind, _path(detail.strip()))
    if detail.strip():
        raise BadInput(f"Write just `{kind}`. To compare one printed number, use metric:REGEX.")
    return Quantity(kind)


def with_tolerance(quantity: Quantity | None, rtol: float | None, atol: float | None) -> Quantity | None:
    given: dict[str, Any] = {
        name: value for name, value in (("rtol", rtol), ("atol", atol)) if value is not None
    }
    for name, value in given.items():
        if not quantity:
            raise BadInput(f"{name} is a tolerance for compare, which is not given.")
        if not (math.isfinite(value) and value >= 0):
            raise BadInput(f"{name} should be a number from 0 up, such as 1e-4.")
    return quantity and replace(quantity, **given)


def _path(text: str) -> str:
    path = PurePosixPath(text)
    if not path.name or path.is_absolute() or text.startswith("~") or ".." in path.parts:
        raise BadInput(
            "Name a file that the case writes inside its working folder, as in file:out/logits.npy. "
            "Each run has a folder of its own, so the path has to be relative."
        )
    if path.suffix.lower() in _PICKLES:
        raise BadInput(
            f"{path} is a pickle, and reading one can run any code. Save it as .npy, .npz, .safetensors or JSON."
        )
    return str(path)
