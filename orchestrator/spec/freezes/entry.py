"""Describe one mention of a package, and decide whether an index can supply it."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from orchestrator.model.addresses import redacted
from orchestrator.spec.freezes.freeze import Origin
from orchestrator.spec.requirements import package_name, remote_requirement

_TORCH_BUILD = re.compile(r"cpu|cu\d+|rocm\d+(?:\.\d+)*|xpu")
_TORCH_FAMILY = re.compile(r"torch(?:vision|audio|text|data|ao|codec|rec|tune)?|xformers|fbgemm-gpu")
# conda's packages record the folder of the machine that built them.
_CONDA_BUILD_FOLDER = re.compile(r"file:.*(?:/croot/|/conda-bld/|/feedstock_root/|_\d{13}/work)")
# These projects keep a `.dev0` version on their main branch and never publish it.
_DEV0_IS_SOURCE = ("accelerate", "datasets", "diffusers", "huggingface-hub", "peft", "transformers", "trl")


class Rank(IntEnum):
    """Rank the sources of a version. If two disagree, the higher one is closer to what really ran."""

    GUESSED = 0
    CONDA = 1
    PIP = 2
    IMPORTED = 3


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
