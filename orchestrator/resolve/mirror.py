"""Make uv take some packages from a chosen index and from no other, such as torch from that of its build.

uv can do that only for the direct dependencies of a project. So those packages' pages are copied into a local
index, which goes before all others.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from orchestrator.catalog.release import File, Release
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Uninstallable
from orchestrator.model.recipe import Indexes

Listings = Mapping[str, tuple[Release, ...]]


@dataclass
class Mirror:
    catalog: Catalog
    folder: Path
    listings: dict[str, tuple[Release, ...]] = field(default_factory=dict)
    bounds: list[str] = field(default_factory=list)
    """The constraints that keep other indexes' releases of the mirrored packages out."""

    @property
    def indexes(self) -> Indexes:
        """Return the indexes to give to uv."""
        usual = self.catalog.for_uv()
        return replace(usual, urls=(self.folder.as_uri(), *usual.urls)) if self.listings else usual

    def add(self, listings: Listings, *, dated: bool = False) -> None:
        self.listings.update(listings)
        for name, releases in listings.items():
            links = [_link(file, dated) for release in releases for file in release.files]
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            (self.folder / name / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))

    def correct(self, names: Iterable[str]) -> bool:
        """Mirror those packages that uv would not take as the project's settings say. Return whether any are new."""
        catalog, indexes, before = self.catalog, self.catalog.indexes, len(self.listings)
        has_rules = indexes.only or indexes.never or indexes.cut_off.indexes
        if not (has_rules or indexes.pools_copies or indexes.pooled):
            return False
        for name in sorted(set(names) - self.listings.keys()):
            if not has_rules and self._default_has_all(name):
                continue
            first = next(([url] for url in indexes.urls if catalog.page(url, name)), [])
            serving = catalog.serving(name)
            is_misplaced = (
                indexes.allowed(name) != list(indexes.urls) and serving != first
                if indexes.merge
                else serving != first and [catalog.listed(name)] != [catalog.page(url, name) for url in first]
            )
            if is_misplaced or not indexes.cut_off.indexes.keys().isdisjoint(serving):
                self.add({name: catalog.listed(name)}, dated=True)
                self.bounds += self.strangers(name)
        return len(self.listings) > before

    def _default_has_all(self, name: str) -> bool:
        """Return whether the other indexes add nothing to a package. This spares parsing a long listing."""
        catalog, urls, default = self.catalog, self.catalog.indexes.urls, self.catalog.indexes.default
        others = {url: releases for url in urls if url != default and (releases := catalog.page(url, name))}
        if not others or default not in urls[: urls.index(next(iter(others)))]:
            return not others
        listing = catalog.pages.get(default, name).body
        names = (release.files[0].name for releases in others.values() for release in releases)
        return all(file.encode() in listing for file in names)

    def strangers(self, name: str) -> Iterator[str]:
        """Yield constraints that rule out the releases of other indexes, which uv sees if they are pooled."""
        ours = {
            spelling
            for release in self.listings[name]
            for spelling in (release.version, Version(release.version.public))
        }
        for index in self.catalog.indexes.urls if self.catalog.indexes.merge else ():
            for release in self.catalog.page(index, name):
                if release.version not in ours:
                    yield f"{name}!={release.version}"

    def serves(self, name: str, filename: str, sha256: str) -> bool:
        files = (file for release in self.listings[name] for file in release.files)
        return any(file.name == filename and file.sha256 in ("", sha256) for file in files)


def in_conflict(refusal: Uninstallable) -> list[str]:
    """Return the packages that uv's account of a conflict names."""
    name = r"[a-z0-9][a-z0-9-]*"
    bounded = re.findall(rf"(?<![\w.`-])({name})(?:\[\S*\])?(?:\{{[^}}]*\}})?[<>=!~]=?\d", refusal.log)
    return [*bounded, *re.findall(rf"versions of ({name})", refusal.log)]


@lru_cache(maxsize=20_000)  # Each cell of a matrix has a mirror of its own.
def _link(file: File, dated: bool) -> str:
    fragment = f"#sha256={quote(file.sha256)}" if file.sha256 else ""
    attributes = f'href="{escape(file.url)}{fragment}"'
    if file.requires_python:
        attributes += f' data-requires-python="{escape(file.requires_python)}"'
    if file.has_metadata:
        attributes += ' data-core-metadata="true"'
    if dated and file.uploaded:
        attributes += f' data-upload-time="{file.uploaded.isoformat()}"'
    if file.yanked:
        attributes += ' data-yanked=""'
    return f"<a {attributes}>{escape(file.name)}</a>"
