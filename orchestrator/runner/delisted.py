"""Nightlies that the store has run, and that the PyTorch index has stopped listing but still serves."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from packaging.version import Version

from orchestrator.catalog import torch_index
from orchestrator.catalog.release import Release, nightly_date
from orchestrator.catalog.releases import Catalog, releases_at
from orchestrator.model.errors import Trouble
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.recipe import Recipe
from orchestrator.model.versions import as_version
from orchestrator.runner.origins import pins_in
from orchestrator.runner.threads import Threads
from orchestrator.store.store import Store


class Delisted:
    def __init__(self, store: Store, catalog: Catalog, threads: Threads) -> None:
        self._store, self._catalog, self._threads = store, catalog, threads
        self._answers: dict[str, bool] = {}

    def nightlies(self, name: str, build: str) -> list[Release]:
        """Return a package's delisted nightlies of one build, under their versions without its label."""
        ran = (dist for lock in self._locks if lock.cuda == build and (dist := lock.get(name)))
        files = self._still_there(filter(_is_nightly, ran), build)
        return [
            Release(Version(release.version.public), release.files) for release in releases_at(name, files)
        ]

    def files_for(self, recipe: Recipe) -> tuple[str, ...]:
        """Return the delisted files of the nightlies that a recipe pins, and of what ran beside them."""
        pins = pins_in(recipe.requirements)
        wanted = {(name, pins[name].partition("+")[0]) for name in pins.keys() & torch_index.CORE}
        if wanted <= {
            (name, version.public) for name, _ in wanted for version in self._listed(name, recipe.cuda)
        }:
            return ()
        ran = (
            dist
            for lock in self._locks
            if lock.cuda == recipe.cuda
            and any((other.name, other.version.partition("+")[0]) in wanted for other in lock.distributions)
            for dist in lock.distributions
            if dist.name in torch_index.FAMILY or (dist.name.startswith("rocm") and "rocm" in recipe.cuda)
        )
        return self._still_there(ran, recipe.cuda)

    @cached_property
    def _locks(self) -> list[Lock]:
        return self._store.nightly_locks()

    def _listed(self, name: str, build: str) -> set[Version]:
        return {release.version for release in torch_index.releases(self._catalog, name, build, nightly=True)}

    def _still_there(self, ran: Iterable[Distribution], build: str) -> tuple[str, ...]:
        """Return the address, with its hash, of each of these wheels that is delisted and still answers."""
        wheels = {
            dist.url: dist for dist in ran if dist.kind == "wheel" and "://" in dist.url and not dist.commit
        }
        listed = {name: self._listed(name, build) for name in {dist.name for dist in wheels.values()}}
        gone = [url for url, dist in wheels.items() if Version(dist.version) not in listed[dist.name]]
        self._threads.each(self._ask, set(gone) - self._answers.keys())
        return tuple(f"{url}#sha256={wheels[url].hash}" for url in sorted(gone) if self._answers[url])

    def _ask(self, url: str) -> None:
        answers = False
        with suppress(Trouble):
            answers = self._catalog.pages.exists(url)
        self._answers[url] = answers


def _is_nightly(dist: Distribution) -> bool:
    version = as_version(dist.version)
    return bool(version and nightly_date(version))
