"""Record in the lock what each source build depends on, so that it is rebuilt when any of that changes."""

import re
from dataclasses import replace

from packaging.requirements import Requirement

from orchestrator.catalog import git, machine
from orchestrator.catalog.releases import Catalog
from orchestrator.model.case import Build
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Recipe
from orchestrator.model.requirement import name_of
from orchestrator.system import inherit
from orchestrator.system.watch import Watch


def stamp(lock: Lock, recipe: Recipe) -> Lock:
    """Return the lock with `build` filled in for every distribution that is not a wheel."""
    if all(dist.kind == "wheel" for dist in lock.distributions):
        return lock
    tools = inherit.inherited(*inherit.TOOLS)
    builds = {
        dist.name: _as_built(build, recipe)
        for dist in lock.distributions
        if dist.kind != "wheel" and (build := recipe.builds.get(dist.name))
    }

    def stamped(dist: Distribution) -> Distribution:
        if dist.kind == "wheel":
            return dist
        build = builds.get(dist.name)
        variables = tools | (build.env if build else {})
        parts = [None if lock.image else machine.compiler(variables)]
        parts += [] if build else inherit.inherited(*inherit.ARCHITECTURES).values()
        if build:
            torch = lock.get("torch")
            toolkit = None if lock.image else machine.toolkit(variables)
            exact = digest(torch and torch.identity, lock.versions.get("numpy"), build.env, build.requires)
            parts += [
                f"torch {lock.versions.get('torch')}",
                toolkit and f"CUDA toolkit {toolkit}",
                exact[:12],
                *build.options,
                f"for {';'.join(build.architectures)}" if build.architectures else None,
            ]
        elif lock.as_of and dist.kind != "project":
            # What builds with the Cython of its day may not build with today's.
            parts.append(f"tools as of {lock.as_of.isoformat()}")
        return replace(dist, build=", ".join(filter(None, [*parts, *recipe.tools])))

    return replace(
        lock, distributions=tuple(map(stamped, lock.distributions)), builds=builds, tools=recipe.tools
    )


def _as_built(build: Build, recipe: Recipe) -> Build:
    """Return the build with all its variables. Where those list the architectures, the host's cards play no part."""
    env = inherit.inherited(*inherit.ARCHITECTURES) | recipe.variables | build.env
    listed = any(env.get(name, "") not in ("", "native") for name in inherit.ARCHITECTURES)
    return replace(build, env=env, architectures=() if listed else build.architectures)


def source_without_metadata(name: str, recipe: Recipe, catalog: Catalog, watch: Watch) -> Distribution:
    """Pick the source of a package whose setup.py imports torch, so that uv cannot read its metadata.

    Its requirements are checked after the build.
    """
    wanted = [Requirement(line) for line in recipe.requirements if name_of(line) == name]
    sourced = (one.address for one in recipe.sources if one.name == name and one.kind == "git")
    if url := next((one.url for one in wanted if one.url), next(sourced, None)):
        repository, reference, fragment = git.split(url)
        commit = git.commit_of(repository, reference, watch)
        label = reference if reference and not re.fullmatch(r"[0-9a-f]{13,}", reference) else commit[:12]
        return Distribution(name, label, "git", f"git+{repository}@{commit}{fragment}", commit)
    for release in reversed(catalog.releases(name)):
        unusual = (release.yanked or release.version.is_prerelease) and name not in recipe.pins
        source = next((file for file in release.files if not file.is_wheel), None)
        if source and not unusual and all(one.specifier.contains(release.version, True) for one in wanted):
            return source.as_distribution(name, str(release.version))
    raise Uninstallable(f"The index has no source distribution for {', '.join(map(str, wanted)) or name}.")
