"""List a package's releases through the simple API, in JSON or HTML."""

import copy
import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from packaging.version import Version

from orchestrator.catalog.pages import Page, Pages
from orchestrator.catalog.release import File, Release
from orchestrator.model.addresses import redacted, without_credentials, without_query
from orchestrator.model.errors import Trouble
from orchestrator.model.lock import Distribution
from orchestrator.model.plain import digest
from orchestrator.model.recipe import FLAT, USUAL, Indexes
from orchestrator.model.versions import as_version
from orchestrator.spec.well_known import WELL_KNOWN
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
        self.named: dict[str, set[Version]] = {}
        """The versions that the user named, which the cut-off does not keep out."""
        self._passed: set[tuple[str, Version]] = set()
        self._followed: dict[str, dict[Version, Release]] = {}
        self._alone: set[str] = set()

    def releases(self, name: str) -> tuple[Release, ...]:
        """Return a package's releases in PEP 440 order, or none if no index has it.

        Those that the cut-off keeps out are left out, unless the user named one that is as high. A search must
        know of the releases below that one, though it cannot install them.
        """
        late = {release.version for release in self.kept_out(name)}
        top = max((version for version in late if self.is_named(name, version)), default=None)
        shown = {version for version in late if top and version <= top}
        self._passed.update((name, version) for version in shown)
        hidden = late - shown
        return tuple(
            replace(release, files=tuple(self.on_time(name, release.files)))
            for release in self.listed(name)
            if release.version not in hidden
        )

    def listed(self, name: str) -> tuple[Release, ...]:
        """Return a package's releases, whatever the cut-off."""
        found = dict(self._followed.get(name, {}))
        for index in () if name in self._alone else self.serving(name):
            for release in self.page(index, name):
                found.setdefault(release.version, release)
        return tuple(found[version] for version in sorted(found))

    @property
    def placed(self) -> set[str]:
        """Return the packages that have a place of their own, from a project's settings or from a lock."""
        return {*self.indexes.assigned, *self._alone}

    def serving(self, name: str) -> list[str]:
        """Return the indexes whose releases of a package count."""
        if assigned := self.indexes.assigned.get(name):
            return [assigned]
        indexes, found = self.indexes, list[str]()
        for index in indexes.allowed(name):
            if self.page(index, name) and (not found or self._adds_to(found[0], index, name)):
                found.append(index)
            if found and not (indexes.merge or indexes.pools_copies or found[0] in indexes.pooled):
                break
        # A flat index has no dates, and often only some of a release's files.
        return sorted(found, key=lambda index: index.endswith(FLAT))

    def follow(self, name: str, releases: Iterable[Release], *, alone: bool = False) -> None:
        """List these releases of a package too, or with `alone` in place of those of the indexes."""
        self._followed[name] = self._followed.get(name, {}) | {
            release.version: release for release in releases
        }
        if alone:
            self._alone.add(name)

    def with_indexes(self, urls: Sequence[str] = (), assigned: dict[str, str] | None = None) -> "Catalog":
        """Return a catalog of its own for one cell, which shares the pages. USUAL stands for the job's indexes."""
        self.add_logins(urls)
        view = copy.copy(self)
        view.named, view._followed, view._alone = {}, {}, set()
        if urls:
            actual = (index for url in urls for index in (self.indexes.urls if url == USUAL else [url]))
            view.indexes = replace(
                view.indexes,
                urls=tuple(dict.fromkeys(actual)),
                merge=False,
                pools_copies=True,
                pooled=self.indexes.urls if self.indexes.merge else self.indexes.pooled,
            )
        if assigned is not None:
            view.indexes = replace(view.indexes, assigned=assigned)
        return view

    def add_logins(self, urls: Iterable[str]) -> None:
        if new := [url for url in urls if url != without_credentials(url) and url not in self.indexes.known]:
            self.indexes = replace(self.indexes, explicit=(*self.indexes.explicit, *new))
            self.pages.add_logins(new)

    def name(self, name: str, text: str, *, unless_listed: bool = False) -> None:
        """Let a version that the user named past the cut-off."""
        version = as_version(text)
        if version and self.indexes.cut_off and not (unless_listed and (name, version) in self._passed):
            self.named[name] = self.named.get(name, set()) | {version}

    def is_named(self, name: str, version: Version) -> bool:
        return not self.named.get(name, set()).isdisjoint({version, Version(version.public)})

    def cut_off(self, name: str) -> datetime | None:
        """Return the time after which a package's uploads are kept out. As in uv, a flat index has none."""
        cut_off = self.indexes.cut_off
        if not cut_off:
            return None
        index = "" if name in self._alone else next(iter(self.serving(name)), "")
        if index.endswith(FLAT) or (
            name in self._alone and not any(release.uploaded for release in self.listed(name))
        ):
            return None
        own = {without_credentials(url): moment for url, moment in cut_off.indexes.items()}
        return cut_off.packages.get(name, own.get(without_credentials(index), cut_off.moment))

    def kept_out(self, name: str) -> list[Release]:
        """Return the releases that have no file from before the cut-off, named or not."""
        moment = self.cut_off(name)
        return [
            release
            for release in (self.listed(name) if moment else ())
            if not any(moment and file.uploaded and file.uploaded < moment for file in release.files)
        ]

    def on_time(self, name: str, files: Sequence[File]) -> Sequence[File]:
        """Return a release's files without those that were added to it after the cut-off."""
        if not self.indexes.cut_off or len(files) < 2 or not (moment := self.cut_off(name)):
            return files
        return [file for file in files if not file.uploaded or file.uploaded < moment] or files

    def _adds_to(self, first: str, later: str, name: str) -> bool:
        """Return whether a later index's releases of a package count beside those of the first that has it."""
        if self.indexes.merge:
            return True
        if not {first, later} <= set(self.indexes.pooled):
            return self.indexes.pools_copies and self._is_copy(name, first, later)
        if not first.endswith(FLAT) or later.endswith(FLAT) or self._is_copy(name, first, later):
            return True
        # A folder of wheels may hold those that were built from the index's source distributions.
        ours, theirs = (
            {release.version: release for release in self.page(url, name)} for url in (first, later)
        )
        return any(
            not any(file.name.endswith(".whl") for file in theirs[version].files)
            for version in ours.keys() & theirs.keys()
        )

    def _is_copy(self, name: str, first: str, second: str) -> bool:
        """Return whether two indexes have the same project under a name, as opposed to namesakes."""
        ours, theirs = (
            {file.sha256 for release in self.page(index, name) for file in release.files if file.sha256}
            for index in (first, second)
        )
        return name in WELL_KNOWN or not ours.isdisjoint(theirs)

    def for_uv(self) -> Indexes:
        """Return the indexes, with what we have learnt of how each says that it lacks a package."""
        return replace(self.indexes, ignored={url: self.pages.ignored(url) for url in self.indexes.urls})

    def page(self, index: str, name: str) -> tuple[Release, ...]:
        with self._reading[index, name]:
            if (index, name) not in self._read:
                self._read[index, name] = _releases(name, self._files(name, self.pages.get(index, name)))
            return self._read[index, name]

    def front_page(self, url: str, name: str) -> tuple[Release, ...]:
        """Return the releases of a package that one page links to, or none if there is no such page."""
        return _releases(name, self._files(name, self.pages.get(url, "")))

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


def releases_at(name: str, urls: Iterable[str]) -> tuple[Release, ...]:
    """Return the releases that some files make up. An address may end with `#sha256=` and the hash."""
    files = [
        File(
            unquote(urlsplit(url).path.rpartition("/")[2]),
            without_credentials(url.partition("#")[0]),
            url.partition("#sha256=")[2],
        )
        for url in urls
    ]
    return _releases(name, files)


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
            "filename": package.filename,
            "url": without_credentials(package.url),
            "hashes": package.digests,
            # Not part of the standard, but uv reads it, and the two must agree on dates.
            "upload-time": link.get_str_attrib("data-upload-time"),
            "yanked": package.is_yanked,
            "requires-python": package.requires_python,
            "core-metadata": bool(package.has_metadata),
        }
        for link in links
        for package in [pypi_simple.DistributionPackage.from_link(link, name)]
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
