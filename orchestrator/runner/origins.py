"""Keep each package that a lock or a freeze lists to the place that it came from.

A search mixes the packages of its sides and tries the releases between them. So what one side records of an
index holds for the whole job.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog import indexes, torch_index
from orchestrator.catalog.release import Release
from orchestrator.catalog.releases import Catalog, releases_at
from orchestrator.model.addresses import redacted, without_credentials
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.lock import Lock
from orchestrator.model.recipe import FLAT, USUAL, PackageSource, Recipe
from orchestrator.model.requirement import SNAPSHOT, name_of
from orchestrator.model.versions import as_version
from orchestrator.runner.threads import Threads
from orchestrator.spec.freezes.freeze import Freeze, Origin, off_index
from orchestrator.spec.freezes.locks import OWN_PROJECT
from orchestrator.spec.own_project import is_lock
from orchestrator.spec.text import exists
from orchestrator.spec.uv_settings import UvSettings
from orchestrator.spec.well_known import WELL_KNOWN
from orchestrator.system import folders

_PIN = re.compile(r"[^;@]*?(?<![<>!~=])===?([\w.+!]+)\s*(?:[,;].*)?")


class Origins:
    def __init__(self, catalog: Catalog, threads: Threads, *, indexes_given: bool) -> None:
        self._catalog, self._threads, self._indexes_given = catalog, threads, indexes_given
        self._homes: defaultdict[str, dict[Version, PackageSource | None]] = defaultdict(dict)
        """For each listed release, its source, or None if the job's indexes have that very release."""
        self._hashes: dict[str, frozenset[str]] = {}
        self._elsewhere: dict[Path, list[PackageSource]] = {}
        """For each of a project's locks, the packages that are on no index."""
        self._former: set[str] = set()
        """The indexes that only an earlier revision names."""
        self._addresses: dict[str, str | None] = {}
        """For each file in the job's locks, the address at which it was required, or None if an index gave it."""

    def learn_project(self, settings: UvSettings) -> None:
        """Learn from a project's lock and requirements files, which hold even where their versions are not used."""
        for file in settings.locks:
            from orchestrator.spec.freezes.reading import read_freeze  # Slow to import.

            try:
                freeze = read_freeze(file, asked=settings.asked)
            except BadInput:
                continue  # The commands that need its versions say what is wrong with it.
            if is_lock(file.name):
                # To check a release that the default index gave is to fetch a page that may never be needed.
                pins = {
                    name: version
                    for name, version in freeze.pins.items()
                    if name not in freeze.origins or not self._is_default(freeze.origins[name].index)
                }
                others = {
                    name: path
                    for name, path in freeze.private.items()
                    if freeze.unavailable[name] != OWN_PROJECT
                }
                freeze = self._locate(replace(freeze, pins=pins, private=others))
                self._elsewhere[file] = list(off_index(freeze))
            else:
                self._expect_hashes(self._locate(replace(freeze, indexes=())))

    def learn(self, freeze: Freeze) -> Freeze:
        """Learn from a freeze or a lock whose versions are to be installed.

        Return it with a pin for each local version, such as 1.0+corp, that its index turns out to have.
        """
        freeze = self._locate(replace(freeze, indexes=self._reachable(freeze.indexes)))
        self._expect_hashes(freeze)
        for name, version in freeze.pins.items():
            self._catalog.name(name, version)
        return freeze

    def learn_lock(self, lock: Lock, named: Sequence[str] = (), *, binding: bool = True) -> None:
        """Learn where the files of one of our own locks came from. `named` are its cell's own indexes.

        Unless it is `binding`, it says nothing about other releases, as when a project has since changed its index.
        """
        origins = {
            dist.name: Origin(
                dist.version,
                files=(f"{dist.url}#sha256={dist.hash}",),
                hashes=frozenset(filter(None, [dist.hash])),
            )
            for dist in lock.distributions
            if dist.kind in ("wheel", "sdist")
            and not (dist.url.startswith(SNAPSHOT) or dist.commit)
            and dist.name not in torch_index.FAMILY
        }
        pins = {name: origin.version for name, origin in origins.items()}
        if not binding:
            self._former.update(map(without_credentials, filter(None, named)))
        self._locate(Freeze("", pins, origins=origins, indexes=tuple(named)))

    def learn_plan(self, cell: Cell, recipe: Recipe, lock: Lock) -> None:
        """Remember what a cell got from places of its own, for the mixes that will name it only by its version."""
        if recipe.indexes:
            self.learn_lock(lock, recipe.indexes, binding=bool(cell.indexes))
        direct = {name_of(line) for line in recipe.requirements if re.search("@ *https?:", line)}
        direct |= {source.name for source in recipe.sources if source.kind == "url"}
        for dist in lock.distributions:
            if dist.name in direct:
                self._addresses.setdefault(dist.filename, dist.url)
            else:
                self._addresses[dist.filename] = None

    def sources(self, cell: Cell, lines: Sequence[str], settings: UvSettings) -> Iterator[PackageSource]:
        """Yield a source for each package whose project gives none, where one is known."""
        pins = pins_in([*cell.case.constraints, *lines])
        asked = {name_of(line) for line in lines}
        decided = {name_of(line) for line in lines if "@" in line.partition(";")[0]} | pins_in(lines).keys()
        from_locks = [source for file in settings.locks for source in self._elsewhere.get(file, ())]
        found = {
            source.name: source
            for source in (*settings.nearby, *from_locks)
            if cell.case.project or source.name in asked or source.kind == "none"
        } | {source.name: source for source in cell.sources}
        found = {
            name: source for name, source in found.items() if name not in {*decided, *pins, *cell.packages}
        }
        for name, homes in self._homes.copy().items():
            version = as_version(pins.get(name, ""))
            if name not in found and (
                home := homes[version] if version and version in homes else self._main(name)
            ):
                found[name] = home
        for name, file in cell.wheels.items():
            if (url := self._addresses.get(file)) and f"-{pins.get(name)}" in file:
                found[name] = PackageSource(name, "url", url)
        given = {source.name for source in settings.sources if source.holds()}
        given |= {name_of(line) or "" for line in lines if "@" in line.partition(";")[0]}
        return (source for name, source in sorted(found.items()) if name not in given)

    def hashes(self) -> dict[str, tuple[str, ...]]:
        return {pin: tuple(sorted(hashes)) for pin, hashes in self._hashes.copy().items()}

    def named(self, lines: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """Return the versions that the user named. A pin is one of them, unless a search took it from a listing."""
        for name, version in pins_in(lines).items() if self._catalog.indexes.cut_off else ():
            self._catalog.name(name, version, unless_listed=True)
        return {
            name: tuple(sorted(map(str, versions))) for name, versions in self._catalog.named.copy().items()
        }

    def indexes_of(self, cell: Cell, settings: UvSettings) -> tuple[str, ...]:
        """Return a cell's own indexes: its freeze's, or those of a revision that has no lock to record them."""
        if cell.frozen is not None:
            return ()
        if cell.indexes or self._indexes_given or any(is_lock(file.name) for file in settings.locks):
            return cell.indexes
        new = [url for url in indexes.named_by(settings) if not self._is_known(url)]
        return (*new, USUAL) if new else ()

    def _reachable(self, urls: Sequence[str]) -> tuple[str, ...]:
        """Return a freeze's indexes as they are to be used. The `cuda` axis stands for the PyTorch index."""
        kept = []
        for url in urls:
            if not url or indexes.is_public(url) or indexes.is_under(url, self._catalog.indexes.torch):
                kept.append(USUAL)
                continue
            self._catalog.add_logins([url])
            try:
                self._catalog.page(url, "pip")
                kept.append(url)
            except Trouble as error:
                if not self._indexes_given:
                    raise BadInput(
                        f"The packages are to come from {redacted(url)}. {error} "
                        "Mend or remove that line, or name the indexes to use with --index."
                    ) from None
                kept.append(USUAL)
        # Wherever it is listed, the default index must not stand before a private one.
        return (*filter(None, kept), *([USUAL] if USUAL in kept else [])) if any(kept) else ()

    def _locate(self, freeze: Freeze) -> Freeze:
        catalog = self._catalog.with_indexes(freeze.indexes)
        wanted = {}
        for name, pin in (freeze.pins | freeze.local).items():
            origin = freeze.origins.get(name, Origin(pin))
            place = origin.index or "".join(origin.files[:1])
            is_torch_build = as_version(origin.version) != as_version(pin) or (
                name in torch_index.FAMILY and (freeze.cuda or indexes.is_under(place, catalog.indexes.torch))
            )
            is_plain = name not in freeze.origins and len(catalog.indexes.urls) == 1 and not freeze.indexes
            if as_version(pin) and not (is_torch_build or is_plain):
                wanted[name] = origin
        self._threads.each(lambda name: self._settle(name, wanted[name], catalog), wanted)
        found = {
            name: version
            for name, version in freeze.local.items()
            if _release(self._catalog.listed(name), Version(version))
        }
        return replace(
            freeze,
            pins=freeze.pins | found,
            unavailable={name: why for name, why in freeze.unavailable.items() if name not in found},
            private={name: path for name, path in freeze.private.items() if name not in found},
        )

    def _settle(self, name: str, origin: Origin, catalog: Catalog) -> None:
        version = Version(origin.version)
        if version in self._homes.get(name, ()) and not origin.hashes:
            return
        home, release = self._home(name, origin, catalog)
        if not (home or release):
            return
        homes = self._homes[name]
        if version in homes and homes[version] != home:
            known = _release(self._catalog.listed(name), version)
            if known and _has(known, origin):
                return
            if release and known and _hashes(release).isdisjoint(_hashes(known)) and origin.index is not None:
                raise BadInput(
                    f"Two locks have different files for {name} {version}, from different places, and a search "
                    f"cannot tell them apart. Give each side as a freeze, with `{name} @ ADDRESS` for its file."
                )
        homes[version] = home
        main = self._main(name)
        if main and main.kind == "index" and name not in catalog.indexes.assigned:
            self._catalog.follow(name, catalog.page(main.address, name), alone=True)
        elif main and main.kind == "files":
            self._catalog.follow(name, (), alone=True)
        self._catalog.follow(name, [release] if release else ())

    def _home(
        self, name: str, origin: Origin, catalog: Catalog
    ) -> tuple[PackageSource | None, Release | None]:
        """Return the source of a release, and the release there. With no source, the job's indexes will do."""
        version, job = Version(origin.version), self._catalog
        usual = job.serving(name)
        ours = next(filter(None, (_release(job.page(url, name), version) for url in usual)), None)
        is_pooled = (job.indexes.merge or bool(job.indexes.pooled)) and len(usual) > 1
        if ours and _has(ours, origin) and not is_pooled:
            return None, ours  # It is the very file, so the lock's index and ours mirror one another.
        recorded = None if self._is_default(origin.index) else origin.index
        trouble = ""
        for url in self._candidates(name, origin, recorded, catalog):
            try:
                listing = catalog.page(url, name)
            except Trouble as error:
                trouble = trouble or f" {error}"
                continue
            release = _release(listing, version)
            is_unchecked = not (origin.files or (origin.hashes and release and _hashes(release)))
            if release and (_has(release, origin) or is_unchecked):
                is_ours = usual == [url] or (ours and not is_pooled and _hashes(ours) & _hashes(release))
                return None if is_ours else PackageSource(name, "index", without_credentials(url)), release
            if recorded and listing and not release:
                return PackageSource(name, "index", without_credentials(url)), None
        files = [url for url in origin.files if not url.startswith("file:") or exists(folders.path_of(url))]
        if release := _release(releases_at(name, files), version):
            return PackageSource(name, "files", " ".join(files)), release
        advice = f"{trouble} Name an index that has the very file with --index, or lock it again."
        if ours and origin.hashes and _hashes(ours):
            fact = f"The lock has hashes for {name} {version}, and the index's files have none of them."
            return PackageSource(name, "none", f"{fact} They may be a stranger's.{advice}"), None
        is_vouched = (
            self._is_default(origin.index)
            or name in WELL_KNOWN
            or self._homes.get(name, {}).keys() - {version}
        )
        if is_vouched or not (recorded or origin.files or origin.hashes):
            return None, None
        where = redacted(recorded or "".join(origin.files[:1])) or "an index that the lock does not name"
        fact = f"{name} {version} came from {where}, and cannot be had from there."
        return PackageSource(name, "none", f"{fact} The index's {name} may be a stranger's.{advice}"), None

    def _candidates(self, name: str, origin: Origin, recorded: str | None, catalog: Catalog) -> list[str]:
        if recorded:
            known = [url for url in catalog.indexes.known if _same(url, recorded)]
            # A lock does not say whether an index is flat.
            return known or list(dict.fromkeys([recorded, recorded.removesuffix(FLAT) + FLAT]))
        if origin.hashes or origin.files:
            return [*catalog.indexes.allowed(name), *catalog.indexes.explicit]
        if catalog.indexes.pools_copies and name not in catalog.indexes.assigned:
            return catalog.indexes.allowed(name)
        return catalog.serving(name)

    def _main(self, name: str) -> PackageSource | None:
        """Return the source of the releases that no lock lists. A private one goes before the default index."""
        homes = list(self._homes[name].values())
        for home in filter(None, homes):
            if (
                home.kind == "index" and not (self._is_default(home.address) or home.address in self._former)
            ) or (home.kind == "files" and name not in WELL_KNOWN):
                return home
        return homes[0] if all(home and home.kind == "none" for home in homes) and homes else None

    def _expect_hashes(self, freeze: Freeze) -> None:
        for name, origin in freeze.origins.items():
            if origin.hashes:
                pin = f"{name}=={Version(origin.version)}"
                self._hashes[pin] = self._hashes.get(pin, frozenset()) | origin.hashes

    def _is_default(self, url: str | None) -> bool:
        return url is not None and (
            url == USUAL or _same(url, self._catalog.indexes.default) or indexes.is_public(url)
        )

    def _is_known(self, url: str) -> bool:
        return self._is_default(url) or any(_same(url, known) for known in self._catalog.indexes.known)


def pins_in(lines: Iterable[str]) -> dict[str, str]:
    return {name: pin[1] for line in lines if (name := name_of(line)) and (pin := _PIN.fullmatch(line))}


def _release(releases: Iterable[Release], version: Version) -> Release | None:
    return next((release for release in releases if release.version == version), None)


def _hashes(release: Release) -> set[str]:
    return {file.sha256 for file in release.files if file.sha256}


def _has(release: Release, origin: Origin) -> bool:
    """Return whether a release has one of the very files that a lock records."""
    if origin.hashes and _hashes(release):
        return not origin.hashes.isdisjoint(_hashes(release))
    places = {re.split("[?#]", url)[0] for url in origin.files}
    return any(file.url.partition("?")[0] in places for file in release.files)


def _same(first: str, second: str) -> bool:
    return len({without_credentials(url).removesuffix(FLAT).rstrip("/") for url in (first, second)}) == 1
