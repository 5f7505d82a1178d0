"""Cases: a reproducer and what it needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from orchestrator.model.quantity import Quantity
from orchestrator.model.requirement import merged

Launcher = Literal["python", "torchrun", "deepspeed", "pytest", "unittest"]

DEFAULT_TIMEOUT = 600.0
BUILD_TOOLS = ("setuptools", "wheel", "packaging", "ninja")
PARAM_PREFIX = "FIRSTBAD_PARAM_"
"""The start of the name of the variable that holds a parameter's value."""


@dataclass(frozen=True)
class Known:
    """A failure that is expected in part of the matrix."""

    where: dict[str, str]
    """A version range or a value, for each axis or package."""
    expect: str | None = None
    reason: str = ""


@dataclass(frozen=True)
class Build:
    """How to build a package from source against a cell's torch."""

    source: str | None = None
    """A git address. Without one, the index's source distribution is built."""
    env: dict[str, str] = field(default_factory=dict)
    requires: tuple[str, ...] = ()
    """What the build needs beside the cell's packages and BUILD_TOOLS."""
    options: tuple[str, ...] = ()
    """The build backend's config settings, each as `KEY=VALUE`."""
    architectures: tuple[str, ...] = ()
    """The build is for the GPUs of these architectures. They are those of the host, and no spec sets them."""

    @property
    def arguments(self) -> list[str]:
        """Return the options as both uv and pip take them."""
        return [f"--config-settings={option}" for option in self.options]


@dataclass(frozen=True)
class CommitWheels:
    """Where the wheels of a package's commits come from. It has an address or a command."""

    address: str | None = None
    """An index, a page of links or a wheel, with `{commit}` for the commit."""
    command: str | None = None
    """A shell command that leaves a wheel in the checkout's `dist`."""
    incremental: bool = False
    """Whether the command may find what earlier builds left. Only a search that checks its answer sets this."""


@dataclass(frozen=True)
class Span:
    """An axis, and the ends of a bisection along it."""

    axis: str
    good: str | None = None
    bad: str | None = None


@dataclass(frozen=True)
class Taken:
    """What a case took from the user's project. The project's uv settings hold for all of it."""

    root: Path
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    workspace_groups: tuple[str, ...] = ()
    """The groups that belong to the root of its workspace."""
    files: tuple[Path, ...] = ()
    """Requirements files."""
    replaced: tuple[tuple[Path, str], ...] = field(default=(), kw_only=True)
    """Files of the project, each with the text that its build gets in place of the user's."""
    added: tuple[str, ...] = ()
    """The command needs these, though the project does not declare them."""
    others: tuple[str, ...] = ()
    """What to call the lists of other kinds, such as tox's."""
    guessed: tuple[str, ...] = ()
    """The requirements that come from lists which the user did not ask for."""
    left_out: tuple[str, ...] = ()
    """The packages of those lists that cannot be installed."""
    name: str | None = None
    """The project's own, if it is a package."""


@dataclass(frozen=True)
class Case:
    name: str
    root: Path
    """The script's folder, or the project's for a command."""
    script: str | None = None
    command: tuple[str, ...] = ()
    """The command, or the arguments of the script."""
    shipped: bool = False
    summary: str = ""
    source: str | None = None
    """The address of the public report."""

    requirements: tuple[str, ...] = ()
    """PEP 508 strings, or absolute paths of projects and wheels with optional `[extras]`."""
    constraints: tuple[str, ...] = ()
    builds: dict[str, Build] = field(default_factory=dict)
    override: bool = False
    requires_python: str | None = None
    python: str | None = None

    launcher: Launcher = "python"
    nproc: int = 1
    gpus: int | None = None
    """None takes one for each process where the host has them, and runs without elsewhere."""
    timeout: float = DEFAULT_TIMEOUT
    params: dict[str, tuple[str, ...]] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    data: dict[str, str] = field(default_factory=dict)
    """The absolute path behind each name in the working folder."""
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()

    expect: str | None = None
    pass_on: str | None = None
    fail_on_text: str | None = None
    known: tuple[Known, ...] = ()
    bisect: tuple[Span, ...] = ()
    """Ready-made bisections. The first is the default."""
    implied_project: str | None = None
    """The requirement that is the user's project, if that was found and not named. An axis may take its place."""
    project: Taken | None = None
    compare: Quantity | None = None
    baseline: dict[str, str] = field(default_factory=dict)
    """In a matrix, each cell is compared with the one that has these values in place of its own."""
    requirement_files: tuple[Path, ...] = ()
    """Requirements were taken from these, so their hashes hold."""
    index_options: tuple[tuple[str, Path], ...] = field(default=(), repr=False)
    """Their lines that name indexes, each with its file's folder. They may hold logins."""
    commits: dict[str, CommitWheels] = field(default_factory=dict)

    @property
    def builds_commits(self) -> bool:
        """Whether it has a build command. Such builds take turns in one checkout, and may take hours."""
        return any(source.command for source in self.commits.values())

    def needing(self, requirements: Iterable[str]) -> "Case":
        """Return the case with more requirements, which win over its own for the same package."""
        return replace(self, requirements=merged(self.requirements, tuple(requirements)))
