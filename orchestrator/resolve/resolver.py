"""Ask uv for the lock of a recipe. Nothing is installed, and only metadata is downloaded."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path

from packaging.pylock import Package

from orchestrator.catalog import interpreters
from orchestrator.catalog.cut_off import kept_out_message
from orchestrator.catalog.release import platform_options
from orchestrator.catalog.releases import Catalog
from orchestrator.catalog.torch_index import COMPANIONS, FAMILY
from orchestrator.model.case import BUILD_TOOLS, Build
from orchestrator.model.errors import Trouble, Uninstallable, Unmet
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import Target
from orchestrator.model.plain import digest
from orchestrator.model.recipe import FLAT, Recipe
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version
from orchestrator.resolve import pylock, recall, sources
from orchestrator.resolve.builds import build_requirements, source_without_metadata, stamp_builds
from orchestrator.resolve.in_image import ImageContents
from orchestrator.resolve.mirror import Mirror, in_conflict
from orchestrator.resolve.sources import Projects
from orchestrator.resolve.torch_build import TorchSource, build_of, wants_nightly
from orchestrator.system import folders, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

_FILE_AT_ADDRESS = re.compile(r"(?:^|@\s*)https?://")


@dataclass(frozen=True)
class _Relaxations:
    """Record the rules that have been relaxed so far to make a recipe resolve."""

    undated: frozenset[str]
    """The cell's date does not apply to these packages."""
    overridden: tuple[str, ...] = ()
    unread: frozenset[str] = frozenset()
    """The source builds that are hidden from uv, because reading their metadata needs torch."""


class Resolver:
    def __init__(self, catalog: Catalog, cache: Path) -> None:
        self._catalog = catalog
        self._cache = folders.resolver_folder(cache)
        self._snapshots = Snapshots(cache)
        self._known_tools: dict[str, str] = {}
        self._pins = recall.KnownPins()
        self._busy: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def resolve(self, recipe: Recipe, target: Target, watch: Watch) -> Lock:
        """Return the lock. Raise Uninstallable for a conflict, and Trouble if an index cannot be reached."""
        watch.say("resolving")
        recipe = sources.for_target(recipe, target, self._catalog.indexes.torch)
        catalog = sources.catalog_for(recipe, self._catalog)
        lock = self._resolve(recipe, target, catalog, watch)
        listed = (line.partition("==") for line in recipe.requirements if recipe.frozen)
        for name, pin in ({name: pin for name, _, pin in listed if pin} | recipe.pins).items():
            dist = lock.get(name)
            if dist and dist.kind == "project" and name in recipe.pins:
                raise Uninstallable(
                    f"{name} {pin} cannot be installed beside your project, which is {name} too."
                )
            if dist and self._shadows_pin(dist.version, name, pin, recipe, catalog):
                constraints = (*recipe.constraints, f"{name}!={dist.version}")
                return self.resolve(replace(recipe, constraints=constraints), target, watch)
        built, settings = [dist for dist in lock.distributions if dist.kind != "wheel"], recipe.build_settings
        for dist in built:
            if settings.needs_environment(dist.name) and dist.name not in recipe.builds:
                own = build_requirements(dist, catalog, self._snapshots, self._cache)
                build = Build(requires=(*own, *settings.extra_requirements(dist.name, lock.versions)))
                recipe = replace(recipe, builds=recipe.builds | {dist.name: build})
        tools = {dist.name: self._tools(dist, lock, recipe, target, catalog, watch) for dist in built}
        return stamp_builds(lock, recipe, tools)

    def _tools(
        self, dist: Distribution, lock: Lock, recipe: Recipe, target: Target, catalog: Catalog, watch: Watch
    ) -> str:
        """Say which tools a source would be built with now. What built with others may not build with these."""
        if build := recipe.builds.get(dist.name):
            lines = [line for line in (*BUILD_TOOLS, *build.requires) if name_of(line) not in lock.versions]
        elif lock.as_of and dist.kind != "project":
            return f"tools as of {lock.as_of.isoformat()}"
        else:
            lines = build_requirements(dist, catalog, self._snapshots, self._cache)
            lines += recipe.build_settings.extra_requirements(dist.name, lock.versions)
        return self._todays_tools(recipe, target, catalog, watch, lines)

    def _todays_tools(
        self, recipe: Recipe, target: Target, catalog: Catalog, watch: Watch, lines: list[str]
    ) -> str:
        """Return the pins that a build's requirements resolve to."""
        # A build has an environment of its own, without the image's packages.
        bare = replace(target, image=target.image and replace(target.image, contents={}), needs={})
        wanted = Recipe(tuple(lines), constraints=recipe.tools, indexes=recipe.indexes)
        key = digest(lines, recipe.tools, recipe.indexes, target.interpreter.build, target.platforms[0])
        with self._busy[key]:
            if lines and key not in self._known_tools:
                try:
                    found = self._resolve(wanted, bare, catalog, watch).versions
                    self._known_tools[key] = " ".join(f"{name}=={version}" for name, version in found.items())
                except Uninstallable:
                    self._known_tools[key] = "no tools that fit"
        return self._known_tools.get(key, "")

    def _shadows_pin(self, found: str, name: str, pin: str, recipe: Recipe, catalog: Catalog) -> bool:
        """Return whether uv chose a local version, such as 1.1+corp for `==1.1`, though 1.1 itself exists."""
        if "+" not in found or "+" in pin or (name in (*FAMILY, *COMPANIONS) and recipe.cuda != "default"):
            return False
        return any(release.version == as_version(pin) for release in catalog.listed(name))

    def _resolve(self, recipe: Recipe, target: Target, catalog: Catalog, watch: Watch) -> Lock:
        with folders.scratch() as folder:
            inside = ImageContents.of(recipe, target, folder / "image")
            torch = TorchSource.of(recipe, mirror := Mirror(catalog, folder / "index"))
            tools = partial(self._todays_tools, recipe, target, catalog, watch)
            projects = Projects(recipe, target, self._snapshots, self._cache, tools)
            addresses = [
                f"{source.name} @ {source.address}"
                for source in recipe.sources
                if source.kind in ("git", "url")
            ]
            errors = sources.assign(recipe, mirror)
            direct = {source.name for source in recipe.sources if source.kind in ("path", "git", "url")}
            direct |= {name_of(line) or "" for line in recipe.requirements if "@" in line}
            mirror.correct({*filter(None, map(name_of, recipe.requirements))} - direct)
            python = self._for_python(target)[0]
            # The cell's date must not hide the user's own pins.
            pinned = (
                name_of(line)
                for line in recipe.requirements
                if "==" in line.partition(";")[0] and "*" not in line
            )
            exempt = frozenset(filter(None, pinned))
            # The user is told of a torch without dates. What torch itself requires follows from it.
            told = torch.undated & {"torch"} if recipe.as_of and not wants_nightly(recipe) else set()
            relaxed = _Relaxations(undated=exempt | told)
            while True:
                wanted = [*recipe.requirements, *projects.requirements]
                let_in = date_exemptions(recipe, mirror, torch.pages)
                bounds = [*recipe.constraints, *addresses, *mirror.bounds, *projects.constraints]
                bounded = replace(recipe, constraints=(*bounds, *chain(*let_in.values())))
                limits = list(date_arguments(recipe, mirror, let_in, relaxed.undated | torch.undated))
                attempt = partial(
                    self._compile, wanted, bounded, target, torch, inside, relaxed, folder, watch
                )
                if (catalog.indexes.only or catalog.indexes.never) and _screen(attempt, limits, mirror):
                    continue
                try:
                    packages, log = attempt(limits)
                    names = [package.name for package in packages if not package.is_direct]
                    if not (torch.widen(" ".join(names)) or mirror.correct(names)):
                        break
                except Uninstallable as refusal:
                    sources.raise_if_needed(errors, refusal, catalog)
                    if torch.widen(refusal.log) or mirror.correct(in_conflict(refusal)):
                        continue
                    if recipe.as_of and projects.prebuild(refusal, python, catalog.for_uv(), watch):
                        continue
                    if (further := _relax(relaxed, recipe, inside, refusal)) == relaxed:
                        raise explained_by_dates(inside.explained(refusal), mirror, let_in) from None
                    relaxed = further
        projects.check_extras(log, python, catalog.for_uv(), watch)
        packages = inside.additions(projects.restored(packages), recipe)
        found, others = pylock.distributions(packages, recipe, target, projects.places, catalog)
        found += [source_without_metadata(name, recipe, catalog, watch) for name in sorted(relaxed.unread)]
        if present := [dist.name for dist in found if dist.name in recipe.absent]:
            raise Uninstallable(f"{present[0]} is set to none, but another package requires it.")
        torch.check(found)
        sources.check(recipe, mirror, found)
        return Lock(
            python=target.interpreter.version,
            python_build=target.interpreter.build,
            platform=target.platforms[0],
            distributions=tuple(sorted(found, key=lambda dist: dist.name)),
            image=target.image,
            cuda=build_of(found),
            as_of=recipe.as_of and earliest_date(recipe.as_of, catalog.indexes.cut_off.moment),
            overridden=relaxed.overridden,
            other_wheels=others,
            undated=tuple(
                package.name
                for package in packages
                if package.name in relaxed.undated - exempt and not pylock.is_dated(package)
            ),
        )

    def _compile(
        self,
        wanted: list[str],
        recipe: Recipe,
        target: Target,
        torch: TorchSource,
        inside: ImageContents,
        relaxed: _Relaxations,
        folder: Path,
        watch: Watch,
        limits: list[str],
    ) -> tuple[list[Package], str]:
        wanted = [line for line in wanted if name_of(line) not in relaxed.unread]
        if not wanted:
            return [], ""
        kept = inside.constraints()
        lists = {
            "constraints": [*recipe.constraints, *torch.constraints(), *kept.values()],
            "overrides": [
                *(line for line in recipe.overrides if name_of(line) not in (*relaxed.overridden, *kept)),
                *(line for line in wanted if name_of(line) in set(relaxed.overridden) - kept.keys()),
                *(kept[name] for name in relaxed.overridden if name in kept),
            ],
            "excludes": [*relaxed.unread, *recipe.excludes, *(recipe.absent if recipe.override else ())],
            "build-constraints": list(recipe.tools),
        }
        arguments = ["pip", "compile", "requirements.in", "--output-file=pylock.toml"]
        if any(source.kind == "git" for source in recipe.sources):
            # A repository may have sources of its own, which only uv can see.
            arguments += [f"--no-sources-package={name}" for name in recipe.sourced]
        else:
            arguments.append("--no-sources")
        arguments += self._for_python(target)
        if inside.versions:
            arguments.append("--find-links=image")
        for option, lines in lists.items():
            if lines:
                (folder / f"{option}.txt").write_text("\n".join(lines))
                arguments.append(f"--{option}={option}.txt")
        arguments += [f"--no-binary={name}" for name in recipe.builds]
        if recipe.frozen:
            arguments.append("--no-deps")
        identity = [target.interpreter.build, target.platforms[0], inside.versions, target.needs]
        compiler = recall.CachingCompiler(
            self._catalog.pages, torch.mirror.indexes, self._cache, watch, recipe.build_settings.for_resolving
        )

        # An index's settings keep its answers fresh. A page of links and a file at an address need --refresh,
        # which is not the rule because it also has each project built again.
        has_links = any(url.endswith(FLAT) and not url.startswith("file:") for url in compiler.indexes.known)
        has_files = any(map(_FILE_AT_ADDRESS.search, chain(wanted, *lists.values())))

        def ask_uv(lines: list[str], *, refresh: bool = has_links or has_files) -> tuple[list[Package], str]:
            (folder / "requirements.in").write_text("\n".join(lines))
            (folder / "pylock.toml").write_text(pylock.preferring(recipe.prefer | inside.versions))
            try:
                lock, log = compiler.compile(
                    [*arguments, *limits, *["--refresh"] * refresh], folder, identity
                )
            except Uninstallable:
                # A project may name such a file too, and a conflict does not say so.
                if refresh or not any(self._cache.glob("*-v*/url")):
                    raise
                return ask_uv(lines, refresh=True)
            packages = pylock.read(lock)
            if not refresh and any(package.archive and package.archive.url for package in packages):
                return ask_uv(lines, refresh=True)
            self._pins.learn_projects(packages)
            return packages, log

        if not recipe.frozen:
            return ask_uv(wanted)
        indexes = torch.mirror.catalog.indexes
        setting = digest(arguments, lists, identity, indexes.urls, indexes.merge)
        return self._pins.resolve(wanted, setting, limits, torch.mirror.listings, ask_uv)

    def _for_python(self, target: Target) -> list[str]:
        if not target.image:
            return [f"--python={target.interpreter.path}"]
        # uv needs a Python of this machine only to read the metadata of sources, and the closest does that best.
        python = interpreters.own()
        with suppress(Unmet):
            python = interpreters.find(target.interpreter.minor, self._cache)
        return [
            f"--python={python.path}",
            *platform_options(target.interpreter.version, target.platforms[0]),
        ]


def _screen(
    attempt: Callable[[list[str]], tuple[list[Package], str]], limits: list[str], mirror: Mirror
) -> bool:
    """Find misplaced packages before uv runs their build code. Return whether the mirror has changed.

    uv knows nothing of patterns of names, so it may only build a source once that has been checked.
    """
    checked: set[str] = set()
    while True:
        try:
            builds = [f"--no-binary={name}" for name in sorted(checked)]
            packages, _ = attempt([*limits, "--only-binary=:all:", *builds])
            return mirror.correct(package.name for package in packages if not package.is_direct)
        except (Uninstallable, Trouble) as error:
            if isinstance(error, Uninstallable) and mirror.correct(in_conflict(error)):
                return True
            text = error.log if isinstance(error, Uninstallable) else str(error)
            names = set(re.findall(r"(?:Wheels are required|source distributions) for `([\w.-]+)", text))
            if mirror.correct(names):
                return True
            if names <= checked:
                return False
            checked |= names


def _relax(
    relaxed: _Relaxations, recipe: Recipe, inside: ImageContents, refusal: Uninstallable
) -> _Relaxations:
    """Add the smallest relaxation that could get past uv's error, if there is one."""
    if failed := re.search(r"Failed to (?:download and )?build `([\w.-]+)", refusal.log):
        # Without its metadata, a source can be found only on an index or in a repository.
        files = {source.name for source in recipe.sources if source.kind in ("path", "url")}
        is_later = failed[1] in recipe.builds or recipe.build_settings.needs_environment(failed[1])
        can_wait = is_later and failed[1] not in files and f"`{failed[1]} @ file:" not in refusal.log
        return replace(relaxed, unread=relaxed.unread | {failed[1]}) if can_wait else relaxed
    hidden = re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`", refusal.log)
    if undated := re.findall(r"([\w.]+)-\d\S* is missing an upload date", refusal.log):
        hidden += filter(None, map(name_of, undated))
    # One at a time, as each exemption lets a package of today into the past.
    if first := next((name for name in hidden if recipe.as_of and name not in relaxed.undated), None):
        return replace(relaxed, undated=relaxed.undated | {first})
    if recipe.override:
        named = {
            name for name in recipe.pins if re.search(rf"depends? on {re.escape(name)}(?![\w-])", refusal.log)
        }
        return replace(
            relaxed,
            overridden=tuple(sorted(named.union(relaxed.overridden, inside.kept_in_conflict(refusal)))),
        )
    return relaxed


def earliest_date(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def date_exemptions(recipe: Recipe, mirror: Mirror, torch: Collection[str]) -> dict[str, list[str]]:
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


def date_arguments(
    recipe: Recipe, mirror: Mirror, exempt: Collection[str], undated: Collection[str]
) -> Iterator[str]:
    """Yield uv's options. The cell's date does not apply to the packages in `undated`."""
    cut_off = mirror.catalog.indexes.cut_off
    names = sorted({*exempt, *undated, *cut_off.packages, *mirror.listings})
    if general := earliest_date(recipe.as_of, cut_off.moment):
        yield from uv.as_of(general)[: 1 if "setuptools" in names else None]
    for name in names:
        moment = earliest_date(
            None if name in undated else recipe.as_of,
            None if name in exempt else mirror.catalog.cut_off(name),
        )
        if moment != general or name in cut_off.packages:
            yield f"--exclude-newer-package={name}={moment.isoformat() if moment else 'false'}"


def explained_by_dates(refusal: Uninstallable, mirror: Mirror, exempt: dict[str, list[str]]) -> Uninstallable:
    """Add to a conflict which packages in it have releases that the cut-off keeps out."""
    catalog = mirror.catalog
    filtered = re.findall(r"`([\w.-]+)` was filtered by .*exclude-newer", refusal.log)
    filtered += [name for name in re.findall(r"[\w.-]+", str(refusal)) if exempt.get(name)]
    for name in filtered:
        if (moment := catalog.cut_off(name)) and catalog.kept_out(name):
            return Uninstallable(f"{refusal} {kept_out_message(name, moment)}", refusal.log)
    return refusal
