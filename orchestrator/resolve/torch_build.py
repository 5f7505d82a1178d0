"""Take the torch packages, and no others, from the index of the chosen build."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from orchestrator.catalog import torch_index
from orchestrator.catalog.release import Release, nightly_date
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.recipe import Recipe
from orchestrator.model.versions import as_version, cuda_build, same_version
from orchestrator.resolve.mirror import Mirror


@dataclass(frozen=True)
class TorchSource:
    mirror: Mirror
    build: str = "default"
    nightly: bool = False
    pages: dict[str, tuple[Release, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, mirror: Mirror) -> Self:
        if recipe.cuda == "default":
            return cls(mirror)
        source = cls(mirror, recipe.cuda, wants_nightly(recipe))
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
