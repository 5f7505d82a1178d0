"""Apply the sources that a project gives for its dependencies.

A path or an address becomes a constraint, so the package is installed only if something needs it. A package
that is assigned to an index goes through the mirror.
"""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.catalog import indexes, torch_index
from orchestrator.model.addresses import redacted
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.machine import Target
from orchestrator.model.recipe import PackageSource, Recipe
from orchestrator.resolve.mirror import Mirror


def for_target(recipe: Recipe, target: Target, torch_root: str) -> Recipe:
    """Return the recipe with at most one source for each package: the one that applies to the target."""
    kept = target.image.torch_family if target.image else {}
    chosen: dict[str, PackageSource] = {}
    for source in recipe.sources:
        if source.name not in kept and source.holds(_marker_values(target)):
            first = chosen.setdefault(source.name, source)
            if first.address != source.address and not _is_set_by_cuda(source.name, recipe.cuda):
                raise Uninstallable(
                    f"[tool.uv.sources] gives two places for {source.name}: {redacted(first.address)} and "
                    f"{redacted(source.address)}. Ask for only one of the extras that choose between them."
                )
    cuda = recipe.cuda
    builds = {
        name: indexes.torch_build_at(chosen[name].address, torch_root)
        for name in chosen.keys() & torch_index.FAMILY
    }
    if recipe.frozen:
        # Exact versions say which build they are, as in 2.9.0+cu126.
        chosen = {name: source for name, source in chosen.items() if not builds.get(name)}
    elif cuda == "default":
        cuda = builds.get("torch") or cuda
    sources = (one for one in chosen.values() if one.kind != "index" or not _is_set_by_cuda(one.name, cuda))
    return replace(recipe, cuda=cuda, sources=tuple(sources))


def assign(recipe: Recipe, mirror: Mirror) -> list[str]:
    """Mirror the packages that are assigned to an index, and return the constraints that keep other indexes out."""
    constraints: list[str] = []
    for source in _assigned(recipe):
        if not (releases := mirror.catalog.page(source.address, source.name)):
            raise Uninstallable(f"{_assignment(source)}, which does not have it.")
        mirror.add({source.name: releases}, dated=True)
        constraints += mirror.strangers(source.name)
    return constraints


def check(recipe: Recipe, mirror: Mirror, found: Sequence[Distribution]) -> None:
    files = {dist.name: dist for dist in found}
    for source in _assigned(recipe):
        if (dist := files.get(source.name)) and not mirror.serves(dist.name, dist.filename, dist.hash):
            raise Uninstallable(f"{_assignment(source)}, which has no file of {dist.version} that fits.")


def _assigned(recipe: Recipe) -> list[PackageSource]:
    return [source for source in recipe.sources if source.kind == "index"]


def _assignment(source: PackageSource) -> str:
    return f"[tool.uv.sources] assigns {source.name} to {source.address}"


def _is_set_by_cuda(name: str, cuda: str) -> bool:
    return cuda != "default" and name in torch_index.FAMILY


def _marker_values(target: Target) -> dict[str, str]:
    """Return how the target differs from the Python that we run on."""
    version = target.interpreter.version
    values = {
        "python_version": target.interpreter.minor,
        "python_full_version": version,
        "implementation_version": version,
    }
    if target.image:
        machine = "aarch64" if target.platforms[0].endswith("aarch64") else "x86_64"
        values |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": machine}
    return values
