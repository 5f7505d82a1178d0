"""Resolve on top of the packages that an image already has.

For each of the image's distributions, uv is offered an empty wheel with the same version and requirements,
and told to prefer it. So version bounds are checked as usual, and a package that resolves to such a wheel
needs no installing.
"""

import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from packaging.pylock import Package
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.errors import Uninstallable
from orchestrator.model.machine import Target
from orchestrator.model.recipe import Recipe
from orchestrator.model.versions import as_version, same_version


@dataclass(frozen=True)
class ImageContents:
    """The packages of an image as the resolver sees them. A venv has none."""

    versions: dict[str, str] = field(default_factory=dict)
    """uv is offered an empty wheel for each of these."""
    kept: dict[str, str] = field(default_factory=dict)
    """The packages that must not be replaced."""

    @classmethod
    def of(cls, recipe: Recipe, target: Target, folder: Path) -> Self:
        if not target.image:
            return cls()
        contents, kept = target.image.contents, target.image.torch_family
        # NGC's name for it. The index's triton would overwrite its files.
        if "pytorch-triton" in kept and "triton" not in kept:
            kept = kept | {"triton": kept["pytorch-triton"]}
        offered = {name: version for name, version in contents.items() if name not in recipe.builds} | kept
        inside = cls({name: version for name, version in offered.items() if as_version(version)}, kept)
        inside._refuse_the_impossible(recipe, contents)
        folder.mkdir()
        for name, version in inside.versions.items():
            _write_wheel(folder, name, version, target, list(_satisfied(target.needs.get(name, ()), offered)))
        return inside

    def constraints(self) -> dict[str, str]:
        return {name: f"{name}=={version}" for name, version in self.kept.items() if name in self.versions}

    def additions(self, packages: list[Package], recipe: Recipe) -> list[Package]:
        """Return the resolved packages that the image does not have yet."""
        added = [
            package
            for package in packages
            if package.is_direct
            or not same_version(str(package.version), self.versions.get(package.name, "none"))
        ]
        for name in (*(package.name for package in added), *recipe.builds):
            if name in self.kept:
                raise Uninstallable(self._never_replaced(name))
        return added

    def kept_in_conflict(self, refusal: Uninstallable) -> list[str]:
        """Return the kept packages that uv's error message mentions."""
        return [name for name in self.kept if re.search(rf"(?<![\w-]){name}(\[.*?\])? ?[<>=!~]", refusal.log)]

    def explained(self, refusal: Uninstallable) -> Uninstallable:
        if "No solution found" not in refusal.log or not (names := self.kept_in_conflict(refusal)):
            return refusal
        return Uninstallable(
            f"{refusal} {self._never_replaced(names[0])} With `override`, the cell runs on it regardless.",
            refusal.log,
        )

    def _refuse_the_impossible(self, recipe: Recipe, contents: Mapping[str, str]) -> None:
        for name, wanted in recipe.pins.items():
            own = self.kept.get(name)
            if own and not any(same_version(wanted, spelling) for spelling in (own, own.partition("+")[0])):
                raise Uninstallable(
                    f"{self._never_replaced(name)} For {name} {wanted}, use a venv, or a CUDA base image without torch."
                )
        if recipe.cuda != "default" and self.kept:
            raise Uninstallable(f"{self._never_replaced('torch')} So the {recipe.cuda} build cannot be used.")
        if not recipe.frozen and (present := sorted(contents.keys() & set(recipe.absent))):
            raise Uninstallable(f"{present[0]} is set to none, but the image has it.")

    def _never_replaced(self, name: str) -> str:
        return f"The image's own {name} {self.kept[name]} is never replaced."


def _satisfied(needs: tuple[str, ...], versions: Mapping[str, str]) -> Iterator[str]:
    """Yield the requirements that the image satisfies, and those of extras.

    Images break some of their own packages' requirements on purpose, and uv must not repair those.
    """
    for line in needs:
        try:
            need = Requirement(line)
        except InvalidRequirement:
            continue
        need.url = None
        have = as_version(versions.get(canonicalize_name(need.name), ""))
        if "extra" in str(need.marker):
            yield str(need)
        elif have and need.specifier.contains(have, prereleases=True):
            need.extras = set()
            yield str(need)


def _write_wheel(folder: Path, name: str, version: str, target: Target, needs: list[str]) -> None:
    """Write an empty wheel with the best possible tag, so that it wins over the index's wheel."""
    python = f"cp{target.interpreter.minor.replace('.', '')}"
    abi = "cp37m" if python == "cp37" else python
    tag = f"{python}-{abi}-{target.platforms[0]}"
    stem = f"{name.replace('-', '_')}-{as_version(version)}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(folder / f"{stem}-999-{tag}.whl", "w") as wheel:
        lines = [*fields, *(f"Requires-Dist: {line}" for line in needs), ""]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        listed = (f"{stem}.dist-info/{file},,\n" for file in ("METADATA", "WHEEL", "RECORD"))
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(listed))
