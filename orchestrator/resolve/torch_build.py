"""Take torch, and what is compiled for it, from the folder of one build in the PyTorch index."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from orchestrator.catalog import torch_index
from orchestrator.catalog.indexes import is_under
from orchestrator.catalog.release import Release, nightly_date, with_releases
from orchestrator.catalog.releases import releases_at
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.machine import TORCH_BUILD
from orchestrator.model.recipe import Recipe
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version, cuda_build, same_version
from orchestrator.resolve.mirror import Listings, Mirror


@dataclass(frozen=True)
class TorchSource:
    mirror: Mirror
    recipe: Recipe
    pages: dict[str, tuple[Release, ...]] = field(default_factory=dict)
    """The releases of the packages that come from the recipe's build."""
    undated: set[str] = field(default_factory=set)
    """The packages whose dates are unknown, so that the recipe's date cannot apply to them."""

    @classmethod
    def of(cls, recipe: Recipe, mirror: Mirror) -> Self:
        source, catalog = cls(mirror, recipe), mirror.catalog
        if recipe.cuda == "default":
            # A folder of the PyTorch index may be among the ordinary indexes.
            folders = {url for url in catalog.indexes.urls if is_under(url, catalog.indexes.torch)}
            names = {*torch_index.FAMILY, *torch_index.COMPANIONS} - catalog.placed
            served = (name for name in names if not folders.isdisjoint(catalog.serving(name)))
            if folders and recipe.as_of:
                source._mirror({name: catalog.listed(name) for name in served})
            return source
        source._fetch(())
        source._fetch_companions()
        for name in recipe.pins.keys() & source.pages.keys() & {*torch_index.CORE, *torch_index.COMPANIONS}:
            wanted = recipe.pins[name].partition("+")[0]
            if not any(same_version(release.version.public, wanted) for release in source.pages[name]):
                raise source._missing(name, wanted)
        return source

    def widen(self, text: str) -> bool:
        """Mirror the parts of ROCm that a text names, and return whether any are new.

        This is for a mirror of the PyTorch index that has no front page to list them.
        """
        before = len(self.pages)
        if self.recipe.cuda.startswith("rocm"):
            self._fetch(torch_index.rocm_names(text))
        return len(self.pages) > before

    def constraints(self) -> list[str]:
        """Return bounds that stop uv from taking a newer release from another index, if indexes are merged."""
        floor = ",>=0.dev0" if wants_nightly(self.recipe) else ""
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
        recipe = self.recipe
        pages = torch_index.family(self.mirror.catalog, recipe.cuda, nightly=wants_nightly(recipe), more=more)
        for name in {*torch_index.FAMILY, *pages}:
            if gone := releases_at(name, recipe.delisted):
                pages[name] = with_releases(pages.get(name, ()), gone)
        pages = {name: page for name, page in pages.items() if name not in recipe.commits}
        self.pages.update(pages)
        self._mirror(pages)

    def _fetch_companions(self) -> None:
        night = nightly_of(self.recipe)
        pages = torch_index.companions(self.mirror.catalog, self.recipe.cuda, nightly=bool(night))
        for name, page in pages.items():
            if self._has_another(name, page):
                continue
            if night and not self._specifiers(name):
                # A later nightly was compiled against a later torch.
                page = (
                    tuple(release for release in page if (nightly_date(release.version) or night) <= night)
                    or page[:1]
                )
            self.pages[name] = page
            self._mirror({name: page})

    def _has_another(self, name: str, page: Sequence[Release]) -> bool:
        """Return whether the recipe means another copy of a companion than the build's."""
        recipe = self.recipe
        is_placed = name in recipe.builds or any(source.name == name for source in recipe.sources)
        has_address = any(name_of(line) == name and "@" in line for line in recipe.requirements)
        locked = [pin for pin in recipe.hashes if pin.startswith(f"{name}==")]
        is_plain = any("+" not in text for text in (*locked, recipe.wheels.get(name, "+")))
        wanted = self._specifiers(name)
        is_lacking = not any(wanted.contains(release.version, prereleases=True) for release in page)
        # Along an axis, a release from another index would be blamed for the difference in its build.
        may_fall_back = name not in recipe.pins or wants_nightly(recipe)
        return is_placed or has_address or is_plain or (is_lacking and may_fall_back)

    def _specifiers(self, name: str) -> SpecifierSet:
        lines = (
            line for line in (*self.recipe.requirements, *self.recipe.constraints) if name_of(line) == name
        )
        return SpecifierSet(",".join(str(Requirement(line).specifier) for line in lines))

    def _mirror(self, pages: Listings) -> None:
        as_of = None if wants_nightly(self.recipe) else self.recipe.as_of
        for name, page in pages.items():
            dated = torch_index.with_true_dates(self.mirror.catalog, name, page) if as_of and page else None
            if not (as_of and dated):
                self.undated.add(name)
            elif not any(release.uploaded and release.uploaded < as_of for release in dated):
                # The build is younger than the date, and its first release is the nearest thing.
                files = tuple(replace(file, uploaded=as_of - timedelta(days=1)) for file in dated[0].files)
                dated = (replace(dated[0], files=files), *dated[1:])
            self.mirror.add({name: dated or page}, dated=bool(dated))

    def _only_here(self) -> list[str]:
        names = (*torch_index.CORE, *torch_index.COMPANIONS)
        return [name for name in self.pages if name in names or name.startswith("rocm")]

    def _missing(self, name: str, version: str) -> Uninstallable:
        return Uninstallable(f"{name} {version} has no {self.recipe.cuda} build on the PyTorch index.")


def wants_nightly(recipe: Recipe) -> bool:
    return nightly_of(recipe) is not None


def nightly_of(recipe: Recipe) -> datetime | None:
    """Return the day of the nightly torch that a recipe pins."""
    pins = (
        re.match(r"(torch|torchvision|torchaudio)(\[.*\])?==([\w.+]+)", line) for line in recipe.requirements
    )
    versions = (as_version(pin[3]) for pin in pins if pin)
    return next(filter(None, map(nightly_date, filter(None, versions))), None)


def build_of(found: Sequence[Distribution]) -> str | None:
    """Return torch's build, such as `cu126`, from its local version or else from its CUDA dependency."""
    versions = {dist.name: dist.version for dist in found}
    if "torch" not in versions:
        return None
    if local := re.search(rf"\+({TORCH_BUILD})", versions["torch"]):
        return local[1]
    for name, version in versions.items():
        if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name):
            return cuda_build(version)
    return None
