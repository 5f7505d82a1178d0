"""A cell as plain data for a host, with the user's files replaced by snapshots."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from packaging.markers import Marker

from orchestrator.model.addresses import passwords_in
from orchestrator.model.build_settings import BuildSettings
from orchestrator.model.case import DEFAULT_TIMEOUT, Build, Launcher
from orchestrator.model.checks import Scope
from orchestrator.model.plain import digest
from orchestrator.model.quantity import Quantity
from orchestrator.model.requirement import split_snapshot

FLAT = "#flat"
"""The ending of the address of a flat index: one page or folder with the files of all its packages."""
USUAL = ""
"""In a project's list of indexes, the place of the default index or of the user's mirror of it."""


@dataclass(frozen=True)
class CutOff:
    """uv's `exclude-newer`: what was uploaded after these times is kept out. None lets everything in."""

    moment: datetime | None = None
    packages: dict[str, datetime | None] = field(default_factory=dict)
    indexes: dict[str, datetime | None] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return any((self.moment, *self.packages.values(), *self.indexes.values()))


@dataclass(frozen=True)
class Indexes:
    """Where packages come from. Addresses may hold credentials, so this is never stored."""

    urls: tuple[str, ...] = field(repr=False)
    """They are in order of priority."""
    torch: str = field(repr=False)
    """The folder that holds `cpu/`, `cu126/` and `nightly/`."""
    merge: bool = False
    """If this is set, all indexes offer their releases, as for pip. Otherwise the first that has a name does."""
    ca_bundle: str | None = None
    ignored: dict[str, tuple[int, ...]] = field(default_factory=dict, repr=False)
    """For an index, the HTTP statuses besides 404 that mean that it lacks a package."""
    explicit: tuple[str, ...] = field(default=(), repr=False)
    """Indexes that serve only the packages that a project assigns to them."""
    assigned: dict[str, str] = field(default_factory=dict, repr=False)
    """For a package that a project assigns to an index, the index that lists its releases."""
    default: str = field(default="", repr=False)
    """The default index, or the user's mirror of it. A project may have left it out of `urls`."""
    public: tuple[str, ...] = field(default=(), repr=False)
    """Those of `urls` that are the public index itself, on which a file never changes."""
    pools_copies: bool = False
    """Whether a later index adds its releases of a package, where both clearly have the same project."""
    pooled: tuple[str, ...] = field(default=(), repr=False)
    """The indexes of the user's own settings that offer their releases together, even without `merge`."""
    only: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """For a pattern of names, the only indexes that may serve them."""
    never: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    cut_off: CutOff = field(default_factory=CutOff)
    insecure: tuple[str, ...] = ()
    """The hosts whose certificates the user has said not to check."""
    client_cert: str | None = None
    torch_backend: str | None = None
    """The build of torch that uv is set to install, or `auto`."""

    def allowed(self, name: str) -> list[str]:
        """Return the indexes that may be searched for a package, in order."""
        only, never = (
            {url for pattern, urls in rules.items() if fnmatchcase(name, pattern) for url in urls}
            for rules in (self.only, self.never)
        )
        return [url for url in self.urls if (url in only if only else url not in never)]

    @property
    def known(self) -> tuple[str, ...]:
        """Return every index that a file may come from, and whose login may thus be needed."""
        return tuple(dict.fromkeys((*self.urls, *self.explicit, self.torch)))

    @property
    def passwords(self) -> dict[str, str]:
        return passwords_in({f"index{number}": url for number, url in enumerate(self.known)})


@dataclass(frozen=True)
class Local:
    """One of the user's projects or wheels."""

    snapshot: str
    path: str = ""
    """The path within the snapshot. Empty for a project that needs nothing above its folder."""
    extras: str = ""


@dataclass(frozen=True)
class PackageSource:
    """Where a project says that one of its dependencies comes from, in place of the usual indexes."""

    name: str
    kind: Literal["path", "git", "url", "index", "files", "none"]
    address: str
    """In a recipe, a path has become `snapshot:DIGEST/PATH`. For `files`, this is their addresses with spaces
    between. `none` is a source that cannot be followed, and this is then the message that says so."""
    marker: str = ""

    def holds(self, values: Mapping[str, str] | None = None) -> bool:
        """Return whether the source applies on this machine, or on one that differs by these marker values."""
        return not self.marker or Marker(self.marker).evaluate(dict(values or {}))


@dataclass(frozen=True)
class Recipe:
    """What to resolve."""

    requirements: tuple[str, ...]
    pins: dict[str, str] = field(default_factory=dict)
    """The axis values that are versions. Their requirements are in `requirements` too."""
    local: tuple[Local, ...] = ()
    constraints: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    override: bool = False
    frozen: bool = False
    cuda: str = "default"
    as_of: datetime | None = None
    prefer: dict[str, str] = field(default_factory=dict)
    wheels: dict[str, str] = field(default_factory=dict)
    builds: dict[str, Build] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The cell's variables, which source builds see as well."""
    sources: tuple[PackageSource, ...] = ()
    """From the `[tool.uv]` of the user's projects, as are the next three."""
    overrides: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    sourced: tuple[str, ...] = ()
    """The packages that have a source there, whether or not it applies."""
    tools: tuple[str, ...] = ()
    """Constraints on the tools of every source build."""
    indexes: tuple[str, ...] = field(default=(), repr=False)
    """The cell's own list of indexes, if it has one. USUAL stands for those of the job."""
    hashes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For `name==version`, the SHA-256 of each file that a lock allows."""
    named: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The versions that the user named, which a cut-off does not keep out."""
    build_settings: BuildSettings = field(default_factory=BuildSettings)
    architectures: tuple[str, ...] = ()
    """Those of the host's GPUs, for the builds."""
    commits: dict[str, str] = field(default_factory=dict)
    """The `git+` address of each package whose commit is required as a wheel. No index is asked for these."""
    delisted: tuple[str, ...] = ()
    """The addresses of a nightly's files that the PyTorch index still has, but no longer lists."""

    @property
    def neighbours(self) -> dict[str, Local]:
        """Return the projects and wheels that the user's projects depend on by path."""
        return {
            source.name: Local(*split_snapshot(source.address))
            for source in self.sources
            if source.kind == "path"
        }

    @property
    def snapshots(self) -> list[str]:
        paths = [split_snapshot(source.address)[0] for source in self.sources if source.kind == "path"]
        return [*(local.snapshot for local in self.local), *paths]


@dataclass(frozen=True)
class Launch:
    """What to run in an environment."""

    case: str
    snapshot: str
    script: str | None = None
    command: tuple[str, ...] = ()
    launcher: Launcher = "python"
    nproc: int = 1
    gpus: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    variables: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    """Only names. The values travel apart and are never stored."""
    data: dict[str, str] = field(default_factory=dict)
    data_stamp: str = ""
    pass_on: str | None = None
    fail_on_text: str | None = None
    expect: str | None = None
    scope: Scope = field(default_factory=Scope)
    measure: Quantity | None = None
    folder: str = ""
    """The working folder's path within the snapshot."""

    @property
    def is_timed(self) -> bool:
        """Return whether it needs a host to itself, and an environment that has run it before."""
        return bool(self.measure and self.measure.batch)

    def by_hand(self, *, on_gpus: bool) -> str:
        """Return the command that a user would type to start it."""
        starts = {
            "python": ["python"],
            "pytest": ["python", "-m", "pytest"],
            "unittest": ["python", "-m", "unittest"],
            "torchrun": ["torchrun", "--standalone", f"--nproc_per_node={self.nproc}"],
            "deepspeed": ["deepspeed"] if on_gpus else ["deepspeed", f"--num_gpus={self.nproc}"],
        }
        start = [*starts[self.launcher], self.script] if self.script else []
        return shlex.join([*start, *self.command]).replace("{port}", "29500")

    @property
    def digest(self) -> str:
        """Hash all that can change a run. Stored results are found by this, so no field may be renamed."""
        # `expect` only reads a run. The default scope is left out, as format-1 stores have none.
        parts = {
            name: value
            for name, value in vars(self).items()
            if name not in ("expect", "scope", "measure", "folder")
        }
        if self.folder:
            parts["folder"] = self.folder
        if self.measure:
            parts["measure"] = str(self.measure), self.measure.batch
        if self.scope != Scope():
            parts["scope"] = vars(self.scope)
        return digest(parts)
