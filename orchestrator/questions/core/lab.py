"""All that a question sees of the world. `runner/lab.py` implements it, and so do the made-up worlds of the tests.

Nothing here runs a reproducer. A question asks for that by yielding a `Wanted`.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Protocol, TypeVar

from orchestrator.catalog.axis import Axis
from orchestrator.catalog.git import Clone
from orchestrator.catalog.release import File, Release
from orchestrator.catalog.release_files import ReleaseFiles
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Target
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Launch
from orchestrator.model.trial import Resolved
from orchestrator.spec.freezes.freeze import Freeze

T = TypeVar("T")
R = TypeVar("R")


class Lab(Protocol):
    # The host

    @property
    def slots(self) -> int:
        """How many probes can run at once."""

    @property
    def platforms(self) -> tuple[str, ...]:
        """The wheel tags that the host can install."""

    def now(self) -> datetime:
        """Return the time, by the clock that dates the probes."""

    def pythons(self) -> Sequence[str]:
        """Return the version of each interpreter that is installed."""

    def find_python(self, wanted: str) -> str:
        """Return the version of this interpreter, fetching it if need be. Raise BadInput if it cannot be had."""

    def choose_python(self, case: Case, needed: Sequence[Release], wished: Sequence[Release] = ()) -> str:
        """Return the Python on which most `needed` releases have wheels. The `wished` ones break ties."""

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do several look-ups side by side."""

    # What exists

    def releases(self, name: str) -> Sequence[Release]: ...

    def axis(self, base: Cell, name: str, ends: Sequence[str], *, pre: bool = False) -> Axis:
        """Return the axis that holds every candidate between these ends, whatever kind of thing it varies."""

    def package_axis(
        self, name: str, builds: Sequence[str] = (), *, pre: bool = False, keep: Iterable[str] = ()
    ) -> Axis:
        """Return a package's releases. Pre-releases are left out unless `pre` is set or they are in `keep`."""

    def pinned_releases(self, base: Cell, varied: Iterable[str]) -> list[Release]:
        """Return the releases that a case pins, and refuse a requirement that does not exist."""

    def image(self, name: str) -> Target:
        """Look inside an image. Raise BadInput if it cannot be had."""

    def follow(self, freeze: Freeze) -> Freeze:
        """From now on, take each of a freeze's packages from where it came. Return it as that lets it be read."""

    def follow_lock(self, lock: Lock) -> None:
        """Do the same for the lock of a stored probe."""

    def resolve(self, cell: Cell) -> Resolved: ...

    # What it costs

    def missing(self, lock: Lock) -> dict[str, int]:
        """Return the size of each download that a probe of this lock would need first."""

    def size_of(self, file: File) -> int:
        """Return the size of a file on an index, or 0 if that cannot be told."""

    def earlier(self, cell: Cell) -> list[Probe]:
        """Return the stored runs of this cell's reproducer, in whatever environments."""

    def launch(self, cell: Cell) -> Launch:
        """Return how a cell's reproducer is started, with a digest of the user's files."""

    def has_files_of(self, probe: Probe) -> bool:
        """Return whether the user's files, as a probe had them, are still at hand."""

    # Reading source

    def read(self, lock: Lock, patterns: Sequence[str]) -> dict[str, str]:
        """Return the files in a lock's site-packages that match. Those that cannot be read are left out."""

    def own_source(self, probe: Probe, path: str) -> str:
        """Return a file of the user's as a probe had it in its working folder, or nothing if it is not at hand."""

    def files_of(self, name: str, release: Release, python: str) -> ReleaseFiles:
        """Open a release's wheel without installing it."""

    def build_requirements(self, name: str, version: str) -> tuple[str, ...]: ...

    def clone(self, repository: str, base: Cell) -> tuple[Clone, str | None, str]:
        """Fetch a git repository. Return it, the folder named in its address, and where the cell installs it from."""
