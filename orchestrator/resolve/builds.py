"""The source builds of a lock: their files, and all that they depend on, so that no stale build is reused."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.catalog import build_tools, git, machine
from orchestrator.catalog.releases import Catalog
from orchestrator.model.case import Build
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Recipe
from orchestrator.model.requirement import SNAPSHOT, name_of, split_snapshot
from orchestrator.system import folders, inherit
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


def build_requirements(dist: Distribution, catalog: Catalog, snapshots: Snapshots, cache: Path) -> list[str]:
    """Return the tools that come from an index. `cache` is the resolver's, in which uv has just seen the source."""
    if dist.url.startswith(SNAPSHOT):
        snapshot, inside = split_snapshot(dist.url)
        return tools_of_source(snapshots.path(snapshot) / inside)
    if dist.kind == "git":
        inside = "".join(re.findall(r"subdirectory=([^&]+)", dist.url))
        checkout = next(cache.glob(f"git-v*/checkouts/*/{dist.hash[:7]}*/"), cache)
        return tools_of_source(checkout / inside)
    memo = cache / "recalled" / digest("tools", dist.hash or dist.url)
    with suppress(OSError, ValueError):
        return list(json.loads(memo.read_bytes()))
    found = _from_an_index(build_tools.build_requirements_of(catalog.pages.download(dist.url)))
    with suppress(OSError):
        folders.replace_file(memo, json.dumps(found).encode())
    return found


def tools_of_source(source: Path) -> list[str]:
    """Return the tools from an index that a project's folder or archive asks for."""
    return _from_an_index(build_tools.build_requirements_in(source))


def _from_an_index(lines: tuple[str, ...]) -> list[str]:
    found = []
    for line in sorted(lines):
        with suppress(InvalidRequirement):
            found += [] if Requirement(line).url else [line]
    return found


def stamp_builds(lock: Lock, recipe: Recipe, tools: Mapping[str, str]) -> Lock:
    """Return the lock with `build` filled in for every distribution that is not a wheel."""
    if all(dist.kind == "wheel" for dist in lock.distributions):
        return lock
    inherited = inherit.inherited(*inherit.TOOLS)
    builds = {
        dist.name: _as_built(build, recipe)
        for dist in lock.distributions
        if dist.kind != "wheel" and (build := recipe.builds.get(dist.name))
    }

    settings = {
        dist.name: own
        for dist in lock.distributions
        if dist.kind != "wheel" and (own := recipe.build_settings.for_building(dist.name))
    }

    def stamped(dist: Distribution) -> Distribution:
        if dist.kind == "wheel":
            return dist
        build = builds.get(dist.name)
        variables = inherited | (build.env if build else {})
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
        parts += [f"settings {digest(settings[dist.name])[:12]}"] if dist.name in settings else []
        return replace(dist, build=", ".join(filter(None, [*parts, tools[dist.name], *recipe.tools])))

    return replace(
        lock,
        distributions=tuple(map(stamped, lock.distributions)),
        builds=builds,
        tools=recipe.tools,
        build_settings=settings,
    )


def _as_built(build: Build, recipe: Recipe) -> Build:
    """Return the build with all its variables. Where those list the architectures, the host's cards play no part."""
    env = inherit.inherited(*inherit.ARCHITECTURES) | recipe.variables | build.env
    listed = any(env.get(name, "") not in ("", "native") for name in inherit.ARCHITECTURES)
    return replace(build, env=env, architectures=() if listed else recipe.architectures)


def source_without_metadata(name: str, recipe: Recipe, catalog: Catalog, watch: Watch) -> Distribution:
    """Pick the source of a package whose setup.py imports torch, so that uv cannot read its metadata.

    Its requirements are checked after the build.
    """
    wanted = [
        Requirement(line) for line in (*recipe.requirements, *recipe.constraints) if name_of(line) == name
    ]
    sourced = (source.address for source in recipe.sources if source.name == name and source.kind == "git")
    if url := next((requirement.url for requirement in wanted if requirement.url), next(sourced, None)):
        repository, reference, fragment = git.split(url)
        commit = git.commit_of(repository, reference, watch)
        label = reference if reference and not re.fullmatch(r"[0-9a-f]{13,}", reference) else commit[:12]
        return Distribution(name, label, "git", f"git+{repository}@{commit}{fragment}", commit)
    for release in reversed(catalog.releases(name)):
        is_late = recipe.as_of and release.uploaded and release.uploaded > recipe.as_of
        is_pinned = any(need.specifier == f"=={release.version}" for need in wanted)
        unusual = (release.yanked or release.version.is_prerelease or is_late) and not (
            name in recipe.pins or is_pinned
        )
        source = next((file for file in release.files if not file.is_wheel), None)
        if (
            source
            and not unusual
            and all(requirement.specifier.contains(release.version, True) for requirement in wanted)
        ):
            return source.as_distribution(name, str(release.version))
    raise Uninstallable(f"The index has no source distribution for {', '.join(map(str, wanted)) or name}.")
