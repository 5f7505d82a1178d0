"""Find what a source asks for in order to be built, so that its build is not reused with other tools."""

import json
import re
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.catalog import release_files
from orchestrator.catalog.releases import Catalog
from orchestrator.model.lock import Distribution
from orchestrator.model.plain import digest
from orchestrator.model.requirement import SNAPSHOT, split_snapshot
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots


def build_requirements(dist: Distribution, catalog: Catalog, snapshots: Snapshots, cache: Path) -> list[str]:
    """Return the tools that come from an index. `cache` is the resolver's, in which uv has just seen the source."""
    if dist.url.startswith(SNAPSHOT):
        snapshot, inside = split_snapshot(dist.url)
        lines = release_files.build_requirements_in(snapshots.path(snapshot) / inside)
    elif dist.kind == "git":
        inside = "".join(re.findall(r"subdirectory=([^&]+)", dist.url))
        checkout = next(cache.glob(f"git-v*/checkouts/*/{dist.hash[:7]}*/"), cache)
        lines = release_files.build_requirements_in(checkout / inside)
    else:
        memo = cache / "recalled" / digest("tools", dist.hash or dist.url)
        with suppress(OSError, ValueError):
            return list(json.loads(memo.read_bytes()))
        found = _from_an_index(release_files.build_requirements_of(catalog.pages.download(dist.url)))
        with suppress(OSError):
            folders.replace_file(memo, json.dumps(found).encode())
        return found
    return _from_an_index(lines)


def _from_an_index(lines: tuple[str, ...]) -> list[str]:
    found = []
    for line in sorted(lines):
        with suppress(InvalidRequirement):
            found += [] if Requirement(line).url else [line]
    return found
