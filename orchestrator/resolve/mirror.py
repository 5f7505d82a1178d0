"""Make uv take some packages from a chosen index and from no other, such as torch from that of its build.

uv can do that only for the direct dependencies of a project. So those packages' pages are copied into a local
index, which goes before all others.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Self
from urllib.parse import quote

from packaging.version import Version

from orchestrator.catalog import torch_index
from orchestrator.catalog.release import File, Release, nightly_date, with_releases
from orchestrator.catalog.releases import Catalog, releases_at
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.recipe import Indexes, Recipe
from orchestrator.model.versions import as_version, cuda_build, same_version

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
        others = [url for url in indexes.urls if url != indexes.default]
        for name in sorted(set(names) - self.listings.keys()):
            if not (has_rules or any(catalog.page(url, name) for url in others)):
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


@dataclass(frozen=True)
class TorchSource:
    mirror: Mirror
    build: str = "default"
    nightly: bool = False
    pages: dict[str, tuple[Release, ...]] = field(default_factory=dict)
    elsewhere: Collection[str] = ()
    """The packages that the recipe takes from another place."""
    delisted: Sequence[str] = ()

    @classmethod
    def of(cls, recipe: Recipe, mirror: Mirror) -> Self:
        if recipe.cuda == "default":
            return cls(mirror)
        source = cls(
            mirror, recipe.cuda, wants_nightly(recipe), elsewhere=recipe.commits, delisted=recipe.delisted
        )
        source._fetch(())
        for name in recipe.pins.keys() & torch_index.CORE:
            wanted = recipe.pins[name].partition("+")[0]
            if not any(same_version(release.version.public, wanted) for release in source.pages[name]):
                raise source._missing(name, wanted)
        return source

    def widen(self, text: str) -> bool:
        """Mirror the parts of ROCm that a text names, and return whether any are new.

        This is for a mirror of the PyTorch index that has no front page to list them.
        """
        before = len(self.pages)
        if self.build.startswith("rocm"):
            self._fetch(torch_index.rocm_names(text))
        return len(self.pages) > before

    def constraints(self) -> list[str]:
        """Return bounds that stop uv from taking a newer release from another index, if indexes are merged."""
        floor = ",>=0.dev0" if self.nightly else ""
        return [
            f"{name}<={self.pages[name][-1].version.public}{floor}"
            for name in self._only_here()
            if self.pages[name]
        ]

    def check(self, found: Sequence[Distribution]) -> None:
        for dist in found:
            if dist.name in self._only_here() and dist.url.startswith(("http", "file")):
                offered = {file.name for release in self.pages[dist.name] for file in release.files}
                if dist.filename not in offered:
                    raise self._missing(dist.name, dist.version)

    def _fetch(self, more: Iterable[str]) -> None:
        pages = torch_index.family(self.mirror.catalog, self.build, nightly=self.nightly, more=more)
        for name in {*torch_index.FAMILY, *pages}:
            if gone := releases_at(name, self.delisted):
                pages[name] = with_releases(pages.get(name, ()), gone)
        pages = {name: page for name, page in pages.items() if name not in self.elsewhere}
        self.pages.update(pages)
        self.mirror.add(pages)

    def _only_here(self) -> list[str]:
        return [name for name in self.pages if name in torch_index.CORE or name.startswith("rocm")]

    def _missing(self, name: str, version: str) -> Uninstallable:
        return Uninstallable(f"{name} {version} has no {self.build} build on the PyTorch index.")


def wants_nightly(recipe: Recipe) -> bool:
    pins = (
        re.match(r"(torch|torchvision|torchaudio)(\[.*\])?==([\w.+]+)", line) for line in recipe.requirements
    )
    versions = (as_version(pin[3]) for pin in pins if pin)
    return any(version and nightly_date(version) for version in versions)


def build_of(found: Sequence[Distribution]) -> str | None:
    """Return torch's build, such as `cu126`, from its local version or else from its CUDA dependency."""
    versions = {dist.name: dist.version for dist in found}
    if "torch" not in versions:
        return None
    if local := re.search(r"\+(cpu|xpu|cu\d+|rocm[\d.]+)", versions["torch"]):
        return local[1]
    for name, version in versions.items():
        if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name):
            return cuda_build(version)
    return None
