"""Take the torch packages, and no others, from the index of the chosen build."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from orchestrator.catalog import torch_index
from orchestrator.catalog.release import Release, nightly_date
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.recipe import Indexes, Recipe
from orchestrator.model.versions import as_version, cuda_build, same_version


@dataclass(frozen=True)
class TorchSource:
    indexes: Indexes
    build: str = "default"
    nightly: bool = False
    pages: dict[str, tuple[Release, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, catalog: Catalog, folder: Path) -> Self:
        if recipe.cuda == "default":
            return cls(catalog.indexes)
        nightly = wants_nightly(recipe)
        pages = torch_index.mirror(catalog, recipe.cuda, folder, nightly=nightly)
        indexes = replace(catalog.indexes, urls=(folder.as_uri(), *catalog.indexes.urls))
        source = cls(indexes, recipe.cuda, nightly, pages)
        for name in recipe.pins.keys() & torch_index.CORE:
            wanted = recipe.pins[name].partition("+")[0]
            if not any(same_version(release.version.public, wanted) for release in pages[name]):
                raise source._missing(name, wanted)
        return source

    def constraints(self) -> list[str]:
        """Return bounds that stop uv from taking a newer torch from another index, if indexes are merged."""
        floor = ",>=0.dev0" if self.nightly else ""
        return [
            f"{name}<={self.pages[name][-1].version.public}{floor}"
            for name in torch_index.CORE
            if self.pages.get(name)
        ]

    def check(self, found: Sequence[Distribution]) -> None:
        for dist in found:
            if self.pages and dist.name in torch_index.CORE and dist.url.startswith(("http", "file")):
                offered = {file.name for release in self.pages[dist.name] for file in release.files}
                if dist.filename not in offered:
                    raise self._missing(dist.name, dist.version)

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
