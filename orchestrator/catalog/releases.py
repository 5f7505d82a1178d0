"""List a package's releases through the simple API, in JSON or HTML."""

import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from packaging.version import Version

from orchestrator.catalog.pages import Page, Pages
from orchestrator.catalog.release import File, Release
from orchestrator.model.addresses import redacted, without_credentials, without_query
from orchestrator.model.errors import Trouble
from orchestrator.model.lock import Distribution
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Indexes
from orchestrator.model.versions import as_version
from orchestrator.system import folders

FileEntry = dict[str, Any]
"""An entry describes one file, in the JSON form of the API."""


class Catalog:
    """Ask each index about each package once. Every job makes a new catalog, so it sees new releases."""

    def __init__(self, indexes: Indexes, cache: Path | None = None) -> None:
        self.indexes = indexes
        self.pages = Pages(indexes, folders.resolver_folder(cache) / "listings" if cache else None)
        self._converted = folders.resolver_folder(cache) / "converted" if cache else None
        self._read: dict[tuple[str, str], tuple[Release, ...]] = {}
        self._reading: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def releases(self, name: str) -> tuple[Release, ...]:
        """Return a package's releases in PEP 440 order, or none if no index has it."""
        found: dict[Version, Release] = {}
        assigned = self.indexes.assigned.get(name)
        for index in [assigned] if assigned else self.indexes.urls:
            for release in self.page(index, name):
                found.setdefault(release.version, release)
            if found and not self.indexes.merge:
                break
        return tuple(found[version] for version in sorted(found))

    def for_uv(self) -> Indexes:
        """Return the indexes, with what we have learnt of how each says that it lacks a package."""
        return replace(self.indexes, ignored={url: self.pages.ignored(url) for url in self.indexes.urls})

    def page(self, index: str, name: str) -> tuple[Release, ...]:
        with self._reading[index, name]:
            if (index, name) not in self._read:
                self._read[index, name] = _releases(name, self._files(name, self.pages.get(index, name)))
            return self._read[index, name]

    def signed(self, dist: Distribution, build: str | None) -> Distribution:
        """Return a stored lock's entry with its address as the index gives it now, since the store keeps no token."""
        if dist.url.endswith("?"):
            places = [*self.indexes.urls, *self.indexes.explicit]
            places += [
                f"{self.indexes.torch}/{folder}{build}"
                for folder in ("", "nightly/")
                if build and "+" in dist.version
            ]
            for index in places:
                with suppress(Trouble):
                    for file in (file for release in self.page(index, dist.name) for file in release.files):
                        if file.name == dist.filename and without_query(file.url) == dist.url:
                            return replace(dist, url=file.url)
        return dist

    def size(self, url: str) -> int | None:
        return self.pages.size(url)

    def _files(self, name: str, page: Page) -> list[File]:
        if not page.body:
            return []
        try:
            entries = json.loads(page.body)["files"] if page.is_json else self._entries(name, page)
            return [_file(entry, page.url) for entry in entries]
        except (ValueError, LookupError, TypeError) as error:
            raise Trouble(f"Cannot read the listing at {redacted(page.url)}: {error!r}.") from error

    def _entries(self, name: str, page: Page) -> list[FileEntry]:
        """Return an HTML page's entries. They are cached, as parsing takes a fifth of an unchanged run."""
        memo = self._converted and self._converted / digest(page.url)
        with suppress(OSError, ValueError, KeyError):
            if memo and (kept := json.loads(memo.read_bytes()))["hash"] == page.hash:
                return list(kept["files"])
        entries = _from_html(name, page)
        with suppress(OSError):
            if memo and page.is_signed:
                memo.unlink()
            elif memo:
                folders.replace_file(memo, json.dumps({"hash": page.hash, "files": entries}).encode())
        return entries


def _file(entry: FileEntry, base: str) -> File:
    url = entry["url"] if entry["url"].startswith(("https://", "http://")) else urljoin(base, entry["url"])
    return File(
        name=entry["filename"],
        url=without_credentials(url.partition("#")[0]),
        sha256=entry["hashes"].get("sha256", ""),
        size=entry.get("size"),
        uploaded=_moment(entry.get("upload-time")),
        yanked=entry.get("yanked") not in (None, False),
        requires_python=entry.get("requires-python"),
        has_metadata=bool(entry.get("core-metadata") or entry.get("dist-info-metadata")),
    )


def _from_html(name: str, page: Page) -> list[FileEntry]:
    import pypi_simple

    try:
        links = pypi_simple.RepositoryPage.from_html(page.body, page.url).links
    except pypi_simple.UnsupportedRepoVersionError as error:
        raise ValueError(error) from error
    return [
        {
            "filename": one.filename,
            "url": without_credentials(one.url),
            "hashes": one.digests,
            # Not part of the standard, but uv reads it, and the two must agree on dates.
            "upload-time": link.get_str_attrib("data-upload-time"),
            "yanked": one.is_yanked,
            "requires-python": one.requires_python,
            "core-metadata": bool(one.has_metadata),
        }
        for link in links
        for one in [pypi_simple.DistributionPackage.from_link(link, name)]
    ]


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).astimezone(UTC) if text else None


def _releases(name: str, files: list[File]) -> tuple[Release, ...]:
    """Group wheels and source distributions into releases, leaving out eggs and installers."""
    spelt = "[-_.]+".join(map(re.escape, re.split("[-_.]+", name)))
    named = re.compile(rf"{spelt}-(?:([^-]+)-.+\.whl|(.+)\.(?:zip|tgz|tar\.\w+))", re.IGNORECASE)
    by_version: defaultdict[Version, list[File]] = defaultdict(list)
    for file in files:
        found = named.fullmatch(file.name)
        if found and (version := as_version((found[1] or found[2]).replace("_", "-"))):
            by_version[version].append(file)
    return tuple(Release(version, tuple(by_version[version])) for version in sorted(by_version))
