"""Apply the sources that a project gives for its dependencies.

A path or an address becomes a constraint, so the package is installed only if something needs it. A package
that is assigned to an index goes through the mirror.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.catalog import indexes, torch_index
from orchestrator.catalog.releases import Catalog, releases_at
from orchestrator.model.addresses import redacted
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.machine import Target
from orchestrator.model.recipe import USUAL, PackageSource, Recipe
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
                    f"The project gives two places for {source.name}: {redacted(first.address)} and "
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
    sources = (
        one
        for one in chosen.values()
        if one.kind not in ("index", "files", "none") or not _is_set_by_cuda(one.name, cuda)
    )
    return replace(recipe, cuda=cuda, sources=tuple(sources))


def catalog_for(recipe: Recipe, job: Catalog) -> Catalog:
    """Return the catalog in which each package is where the recipe says."""
    assigned = {source.name: _index(source, job) for source in _assigned(recipe)}
    catalog = job.with_indexes(recipe.indexes, assigned)
    for source in recipe.sources:
        if source.kind in ("files", "none"):
            files = source.address.split() if source.kind == "files" else []
            catalog.follow(source.name, releases_at(source.name, files), alone=True)
    for name, versions in recipe.named.items():
        for version in versions:
            catalog.name(name, version)
    return catalog


def assign(recipe: Recipe, mirror: Mirror) -> dict[str, Exception]:
    """Mirror the packages that have a place of their own, so that no other index is asked for them.

    Return the error for each that cannot be had there. It counts only if the package turns out to be needed.
    """
    catalog, errors = mirror.catalog, dict[str, Exception]()
    for source in recipe.sources:
        if source.kind not in ("index", "files", "none"):
            continue
        name = source.name
        try:
            releases = catalog.listed(name)
        except Trouble as error:
            catalog.follow(name, releases := (), alone=True)
            errors[name] = error
        if source.kind == "none":
            errors[name] = BadInput(source.address)
        elif not releases:
            errors.setdefault(name, Uninstallable(f"{_assignment(source)}, which does not have it."))
        mirror.add({name: releases}, dated=True)
        mirror.bounds += mirror.strangers(name)
    return errors


def raise_if_needed(errors: dict[str, Exception], refusal: Uninstallable, catalog: Catalog) -> None:
    """Raise the error of a package that cannot be had, if a conflict is over that package."""
    start = r"(?<![\w.-])" if catalog.indexes.merge else "no versions? of "
    for name, error in errors.items():
        if re.search(rf"{start}{re.escape(name)}(?![\w-])", refusal.log):
            raise error


def check(recipe: Recipe, mirror: Mirror, found: Sequence[Distribution]) -> None:
    files = {dist.name: dist for dist in found}
    for source in _assigned(recipe):
        if (dist := files.get(source.name)) and not mirror.serves(dist.name, dist.filename, dist.hash):
            raise Uninstallable(f"{_assignment(source)}, which has no file of {dist.version} that fits.")


def _assigned(recipe: Recipe) -> list[PackageSource]:
    return [source for source in recipe.sources if source.kind == "index"]


def _assignment(source: PackageSource) -> str:
    return f"The project assigns {source.name} to {redacted(source.address) or 'the default index'}"


def _index(source: PackageSource, catalog: Catalog) -> str:
    is_default = source.address == USUAL or indexes.is_public(source.address)
    return catalog.indexes.default if is_default else source.address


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
