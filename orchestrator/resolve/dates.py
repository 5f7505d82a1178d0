"""Tell uv how new each package may be, given the cell's date and the project's `exclude-newer`."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime

from orchestrator.catalog.cut_off import kept_out_message
from orchestrator.model.errors import Uninstallable
from orchestrator.model.recipe import Recipe
from orchestrator.resolve.mirror import Mirror


def earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def exemptions(recipe: Recipe, mirror: Mirror, torch: Collection[str]) -> dict[str, list[str]]:
    """Return the packages that uv must not hold to the cut-off, each with the constraints that do so in its place.

    These are the packages of which the user named a newer release, and the PyTorch index's, whose dates mean nothing.
    """
    catalog, found = mirror.catalog, {}
    for name in {*torch, *recipe.named} if catalog.indexes.cut_off else ():
        late = {
            release.version for release in catalog.kept_out(name) if release.uploaded or name not in torch
        }
        named = {version for version in late if catalog.is_named(name, version)}
        if named or name in torch:
            found[name] = [f"{name}!={version}" for version in sorted(late - named)]
    return dict(sorted(found.items()))


def arguments(
    recipe: Recipe, mirror: Mirror, exempt: Collection[str], undated: Collection[str]
) -> Iterator[str]:
    """Yield uv's options. The cell's date does not apply to the packages in `undated`."""
    cut_off = mirror.catalog.indexes.cut_off
    if general := earliest(recipe.as_of, cut_off.moment):
        yield f"--exclude-newer={general.isoformat()}"
    for name in sorted({*exempt, *undated, *cut_off.packages, *mirror.listings}):
        moment = earliest(
            None if name in undated else recipe.as_of,
            None if name in exempt else mirror.catalog.cut_off(name),
        )
        if moment != general or name in cut_off.packages:
            yield f"--exclude-newer-package={name}={moment.isoformat() if moment else 'false'}"


def explained(refusal: Uninstallable, mirror: Mirror, exempt: dict[str, list[str]]) -> Uninstallable:
    """Add to a conflict which packages in it have releases that the cut-off keeps out."""
    catalog = mirror.catalog
    filtered = re.findall(r"`([\w.-]+)` was filtered by .*exclude-newer", refusal.log)
    filtered += [name for name in re.findall(r"[\w.-]+", str(refusal)) if exempt.get(name)]
    for name in filtered:
        if (moment := catalog.cut_off(name)) and catalog.kept_out(name):
            return Uninstallable(f"{refusal} {kept_out_message(name, moment)}", refusal.log)
    return refusal
