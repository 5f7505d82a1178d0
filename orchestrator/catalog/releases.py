"""Listing a package's releases through the simple API, in JSON or HTML."""

import json
import threading
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from orchestrator.catalog.pages import Page, Pages
from orchestrator.catalog.release import File, Release
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble
from orchestrator.model.recipe import Indexes
from orchestrator.model.versions import as_version

if TYPE_CHECKING:
    import pypi_simple


class Catalog:
    """Asks each index about each package once. A new job makes a new catalog, so it sees new releases."""

    def __init__(self, indexes: Indexes, cache: Path | None = None) -> None:
        self.indexes = indexes
        self.pages = Pages(indexes, cache / "resolver" / "listings" if cache else None)
        self._read: dict[tuple[str, str], tuple[Release, ...]] = {}
        self._reading: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def releases(self, name: str) -> tuple[Release, ...]:
        """Oldest first by PEP 440; empty if no index has the package."""
        found: dict[Version, Release] = {}
        for index in self.indexes.urls:
            for release in self.page(index, name):
                found.setdefault(release.version, release)
            if found and not self.indexes.merge:
                break
        return tuple(found[version] for version in sorted(found))

    def page(self, index: str, name: str) -> tuple[Release, ...]:
        with self._reading[index, name]:
            if (index, name) not in self._read:
                self._read[index, name] = _releases(_packages(name, self.pages.get(index, name)))
            return self._read[index, name]

    def size(self, url: str) -> int | None:
        return self.pages.size(url)


def _packages(name: str, page: Page) -> "list[pypi_simple.DistributionPackage]":
    import pypi_simple

    try:
        if page.is_json:
            return pypi_simple.ProjectPage.from_json_data(json.loads(page.body), page.url).packages
        return _from_html(name, page.body, page.url) if page.body else []
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise Trouble(f"Cannot read the listing at {page.url}: {str(error).splitlines()[0]}.") from error


def _from_html(name: str, page: bytes, url: str) -> "list[pypi_simple.DistributionPackage]":
    import pypi_simple

    found = []
    for link in pypi_simple.RepositoryPage.from_html(page, url).links:
        package = pypi_simple.DistributionPackage.from_link(link, name)
        # Not part of the standard, but uv reads it, and the two must agree on dates.
        if uploaded := link.get_str_attrib("data-upload-time"):
            package.upload_time = datetime.fromisoformat(uploaded).astimezone(UTC)
        found.append(package)
    return found


def _releases(packages: "list[pypi_simple.DistributionPackage]") -> tuple[Release, ...]:
    files: defaultdict[Version, list[File]] = defaultdict(list)
    for one in packages:
        version = as_version((one.version or "").replace("_", "-"))
        if version and one.package_type in ("wheel", "sdist"):
            files[version].append(
                File(
                    name=one.filename,
                    url=without_credentials(one.url),
                    sha256=one.digests.get("sha256", ""),
                    size=one.size,
                    uploaded=one.upload_time,
                    yanked=one.is_yanked,
                    requires_python=one.requires_python,
                    has_metadata=bool(one.has_metadata),
                )
            )
    return tuple(Release(version, tuple(files[version])) for version in sorted(files))
