"""Collect each mention of a package that the readers find, and merge them into one freeze."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from orchestrator.model.addresses import redacted
from orchestrator.model.errors import BadInput
from orchestrator.model.recipe import USUAL
from orchestrator.model.versions import is_version
from orchestrator.spec.freezes.freeze import Asked, Freeze, Origin
from orchestrator.spec.freezes.markers import Markers
from orchestrator.spec.requirements import package_name, remote_requirement
from orchestrator.spec.tool_sources import from_pip_options
from orchestrator.spec.well_known import WELL_KNOWN

_LONGEST_NOTE = 200

_TORCH_BUILD = re.compile(r"cpu|cu\d+|rocm\d+(?:\.\d+)*|xpu")
_TORCH_FAMILY = re.compile(
    r"torch(?:vision|audio|text|data|ao|codec|rec|tune|-tensorrt)?|xformers|fbgemm-gpu(?:-genai)?"
)
# conda's packages record the folder of the machine that built them.
_CONDA_BUILD_FOLDER = re.compile(r"file:.*(?:/croot/|/conda-bld/|/feedstock_root/|_\d{13}/work)")
# These projects keep a `.dev0` version on their main branch and never publish it.
_DEV0_IS_SOURCE = ("accelerate", "datasets", "diffusers", "huggingface-hub", "peft", "transformers", "trl")


class Rank(IntEnum):
    """Rank the sources of a version. If two disagree, the higher one is closer to what really ran."""

    GUESSED = 0
    STATED = 1
    LOGGED = 2
    CONDA = 3
    PIP = 4
    IMPORTED = 5


@dataclass(frozen=True)
class PackageEntry:
    name: str
    version: str | None = None
    reason: str | None = None
    """If no index has the package, this says why."""
    loose: str | None = None
    cuda: str | None = None
    wheel: str | None = None
    rank: Rank = Rank.PIP
    origin: Origin | None = None
    private: bool = False
    """Whether it is the user's own or a third party's, so that an index's package of that name is another."""
    path: Path | None = None


def release(name: str, version: str, rank: Rank = Rank.PIP) -> PackageEntry:
    """Return the entry for a name and a version that a tool printed."""
    name = package_name(name)
    try:
        parsed = Version(version)
    except ValueError:
        return PackageEntry(name, version, f"{version!r} is not a version that an index can hold", rank=rank)
    build = None
    if _TORCH_FAMILY.fullmatch(name):
        build = _TORCH_BUILD.match(parsed.local or "")
        if parsed.pre == ("a", 0):
            return PackageEntry(name, str(parsed), f"{parsed} was built from source", rank=rank)
        if (parsed.post or 0) >= 100:
            # conda-forge puts its build number there.
            parsed = Version(parsed.base_version)
    if (parsed.local and not build) or (parsed.dev == 0 and name in _DEV0_IS_SOURCE):
        reason = f"{parsed} was built from source or by a third party"
        return PackageEntry(name, str(parsed), reason, rank=rank, private=True)
    if (name, parsed.public) == ("pkg-resources", "0.0.0"):
        return PackageEntry(name, parsed.public, "Debian's venv lists it, but no index has it", rank=rank)
    return PackageEntry(name, parsed.public, cuda=build[0] if build and name == "torch" else None, rank=rank)


def unavailable(name: str, reason: str, *, private: bool = True) -> PackageEntry:
    return PackageEntry(package_name(name), reason=redacted(reason), private=private)


def editable(name: str, where: str) -> PackageEntry:
    return unavailable(name, f"an editable install of {where}")


def from_git(name: str, url: str, revision: str, subdirectory: str | None = None) -> PackageEntry:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url)
    at = f"@{revision}" if revision else ""
    fragment = f"#subdirectory={subdirectory}" if subdirectory else ""
    return from_address(name, f"git+{url}{at}{fragment}")


def from_address(name: str, url: str) -> PackageEntry:
    """Return the entry for a package that was installed from a URL or a path."""
    remote = "://" in url and not url.startswith("file:")
    filename = unquote(re.split(r"[?#]", url)[0]).rpartition("/")[2]
    by_conda = bool(_CONDA_BUILD_FOLDER.match(url))
    # Indexes keep their files under `packages` or, for torch, under `whl`.
    if filename.endswith(".whl") and (not remote or re.search(r"/(?:packages|whl)/", url)):
        try:
            _, version, _, tags = parse_wheel_filename(filename)
        except ValueError:
            return unavailable(name, f"installed from {url}")
        entry = release(name, str(version))
        built_here = not version.local and any(tag.platform.startswith("linux_") for tag in tags)
        if not built_here and not entry.reason:
            hashes = frozenset(re.findall(r"[#&]sha256=([0-9a-f]{64})", url))
            origin = Origin(str(version), files=(url,), hashes=hashes)
            return replace(entry, wheel=filename, origin=None if by_conda else origin)
    if not remote:
        return unavailable(name, f"installed from {url}", private=not by_conda)
    try:
        return PackageEntry(package_name(name), loose=remote_requirement(f"{name} @ {url}"))
    except ValueError:
        return unavailable(name, f"installed from {url}, which is not a git or HTTP address")


@dataclass
class Draft:
    base: Path
    markers: Markers
    asked: Asked = field(default_factory=Asked)
    formats: list[str] = field(default_factory=list)
    entries: list[PackageEntry] = field(default_factory=list)
    pythons: list[tuple[Rank, str]] = field(default_factory=list)
    cudas: list[tuple[Rank, str]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    not_understood: list[str] = field(default_factory=list)
    claims_complete: bool = False
    """Whether some part of the input claims to list every package."""
    has_gaps: bool = False
    """Whether some part of the input shows that packages are left out."""
    interpreter: Path | None = None
    is_requirements_file: bool = False
    """Whether the file's name says that every line is meant for pip."""
    options: list[tuple[str, Path]] = field(default_factory=list)
    hashes: dict[str, frozenset[str]] = field(default_factory=dict)
    doubtful: dict[str, str] = field(default_factory=dict)

    def add(self, entry: PackageEntry) -> None:
        if entry.name != "python":
            self.entries.append(entry)
        elif not self.add_python(entry.version or "", entry.rank):
            self.note_unused(entry.loose or f"python {entry.version or ''}")

    def add_doubtful(self, entry: PackageEntry, line: str) -> None:
        """Add what may not be a package of the index. Unless its name is well known, that is not installed."""
        if entry.name in WELL_KNOWN or entry.name == "python":
            self.add(entry)
            return
        self.note_unused(line)
        if entry.version and not entry.reason:
            self.doubtful[entry.name] = entry.version

    def add_python(self, text: str, rank: Rank) -> bool:
        if found := re.match(r"[23]\.[0-9]{1,2}(?:\.[0-9]{1,3})?", text):
            self.pythons.append((rank, found[0]))
        return bool(found)

    def note_unused(self, text: str) -> None:
        """Record a part of the input that was not understood or not used, to show it to the user."""
        line = redacted(" ".join(text.split()))
        self.not_understood.append(line if len(line) <= _LONGEST_NOTE else f"{line[:_LONGEST_NOTE]}...")

    def finish(self) -> Freeze:
        mentions = defaultdict(list)
        for entry in self.entries:
            if entry.version or entry.reason:
                mentions[entry.name].append(entry)
        chosen = {name: self._choose(entries) for name, entries in sorted(mentions.items())}
        # A version number says less than the address of the same install.
        for entry in self.entries:
            if entry.loose and "://" in entry.loose:
                chosen.pop(entry.name, None)
        pins = {name: entry.version for name, entry in chosen.items() if entry.version and not entry.reason}
        torches = [entry for entry in mentions["torch"] if entry.version == pins.get("torch")]
        cudas = self.cudas + [(entry.rank, entry.cuda) for entry in torches if entry.cuda]
        pythons = [(rank, version) for rank, version in self.pythons if not self._is_refined(version)]
        python, cuda = self._settle("Python", pythons), self._settle("the build of torch", cudas)
        indexes = tuple(from_pip_options(self.options).urls)
        origins = {name: self._origin(entry) for name, entry in chosen.items()}
        return Freeze(
            format=" and ".join(dict.fromkeys(self.formats)),
            pins=pins,
            local={
                name: entry.version
                for name, entry in chosen.items()
                if entry.version and "+" in entry.version and is_version(entry.version)
            },
            loose=tuple(dict.fromkeys(entry.loose for entry in self.entries if entry.loose)),
            complete=self.claims_complete and not self.has_gaps,
            python=python,
            requires_python=self.markers.requires_python,
            assumed_python=self.markers.assumed,
            cuda=cuda,
            variables=self.variables,
            wheels={
                entry.name: entry.wheel
                for entry in self.entries
                if entry.wheel and pins.get(entry.name) == entry.version
            },
            interpreter=self.interpreter,
            unavailable={name: entry.reason for name, entry in chosen.items() if entry.reason},
            not_understood=tuple(dict.fromkeys(self.not_understood)),
            origins={name: origin for name, origin in origins.items() if origin},
            private={name: entry.path for name, entry in chosen.items() if entry.reason and entry.private},
            indexes=() if indexes == (USUAL,) else indexes,
            doubtful={name: version for name, version in self.doubtful.items() if name not in chosen},
        )

    def _origin(self, entry: PackageEntry) -> Origin | None:
        origin = entry.origin
        if hashes := self.hashes.get(f"{entry.name}=={entry.version}"):
            origin = replace(origin or Origin(entry.version or ""), hashes=hashes)
        return origin if origin and is_version(origin.version) else None

    def _choose(self, entries: list[PackageEntry]) -> PackageEntry:
        versioned = [entry for entry in entries if entry.version]
        # pip shows what conda installed as a build folder, and conda's own list has the version.
        by_conda = any(entry.rank is Rank.CONDA for entry in versioned)
        for entry in entries:
            if entry.rank is Rank.GUESSED and versioned:
                self.note_unused(entry.reason or entry.name)
            elif not entry.version and not (by_conda and "from file:" in (entry.reason or "")):
                return entry
        best = max(versioned, key=lambda entry: (entry.rank, bool(entry.reason)))
        for other in versioned:
            if _same_release(best, other):
                continue
            if other.rank == best.rank:
                raise BadInput(
                    f"{best.name} is listed as both {best.version} and {other.version}. "
                    "Keep the lines of one environment."
                )
            self.note_unused(f"{other.name} {other.version} (also listed as {best.version}, which is used)")
        return best

    def _is_refined(self, python: str) -> bool:
        return any(other.startswith(f"{python}.") for _, other in self.pythons)

    def _settle(self, what: str, claims: list[tuple[Rank, str]]) -> str | None:
        """Return the value with the highest rank, or None if that rank has several values."""
        values = sorted({value for _, value in claims})
        top = max((rank for rank, _ in claims), default=None)
        best = {value for rank, value in claims if rank == top}
        used = best.pop() if len(best) == 1 else None
        if len(values) > 1:
            self.note_unused(f"{what} is given as {' and '.join(values)}; {used or 'none'} is used")
        return used


def _same_release(first: PackageEntry, second: PackageEntry) -> bool:
    try:
        return Version(Version(first.version or "").public) == Version(Version(second.version or "").public)
    except ValueError:
        return first.version == second.version
