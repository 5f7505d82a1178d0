"""Run `uv pip compile`, or recall its last result if nothing that it read has changed.

A lock is stored with a hash of every index listing that uv consulted. Each job fetches those listings again,
so it never misses a new release. It saves time by fetching them once for all its cells.
"""

import json
import re
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.pylock import Package

from orchestrator.catalog.pages import Page, Pages
from orchestrator.model.addresses import has_tokens, without_credentials
from orchestrator.model.errors import Trouble
from orchestrator.model.plain import digest
from orchestrator.model.recipe import FLAT, Indexes
from orchestrator.model.requirement import name_of
from orchestrator.resolve import pylock
from orchestrator.system import folders, uv
from orchestrator.system.watch import Watch

OUTPUT = "pylock.toml"
AT_ONCE = 4
_UV_ANSWERS = (
    *("simple-v*/index/*/*.rkyv", "flat-index-v*/**/*.msgpack"),
    *("wheels-v*/*/*/*/*.msgpack", "wheels-v*/*/*/*/*.http"),
    *("sdists-v*/index/*/*/*/revision.http", "sdists-v*/url/*/revision.http"),
)
_COARSEST_CLOCK = 2.0
_PIN = re.compile(r"[\w.-]+==[\w.!+]+")
_OWN_DATE = "--exclude-newer-package="

LOG_VARIABLES = {"RUST_LOG": "uv_resolver::resolver=debug"}

_LOG_LINE = re.compile(r"^(?:TRACE|DEBUG|INFO|WARN|ERROR) .*", re.MULTILINE)
_FORMS = (
    r"(?P<start>Solving with) .*",
    r"Adding (?:direct dependency|transitive dependency for .+?): (?P<required>[a-z0-9-]+).*",
    # A search at a URL has no form here, because its content can change while every listing stays the same.
    r"Searching for a compatible version of (?P<searched>[a-z0-9-]+)(?:\[.*\]|\{.*\})* \([^@/]*\)",
    r"Selecting: .*",
    r"Preferring (?:non-)?local .*",
    r"No compatible version found for: .*",
    r"Recording (?:dependency|unit propagation) conflict of .*",
    r"Package .+ (?:has too many conflicts|is not decided).*",
    r"Backtracked \d+ decisions",
    r"Prefetched \d+ .*",
    r"Tried \d+ versions:.*",
    r".* resolution took [\d.]+s",
)
_KNOWN_LINE = re.compile(f"DEBUG (?:{'|'.join(_FORMS)})")


@dataclass(frozen=True)
class CachingCompiler:
    pages: Pages
    indexes: Indexes
    cache: Path
    watch: Watch
    builds: Mapping[str, object] = field(default_factory=dict)

    def compile(self, arguments: Sequence[str], folder: Path, target: object) -> tuple[str, str]:
        """Return the lock's text, and uv's log if it ran.

        The files in `folder` are uv's inputs, and `target` identifies the Python.
        """
        memo = self.cache / "recalled" / self._key(arguments, folder, target)
        with suppress(OSError, ValueError, KeyError, Trouble):
            kept = json.loads(memo.read_bytes())
            if {name: _hash(pages) for name, pages in self._listings(kept["read"]).items()} == kept["read"]:
                return str(kept["lock"]), ""
        started = time.monotonic()
        began, lock = time.time(), ""
        try:
            log = uv.run(
                arguments,
                folder=folder,
                cache=self.cache,
                watch=self.watch,
                indexes=self.indexes,
                builds=self.builds,
                variables=LOG_VARIABLES,
            )
            lock = (folder / OUTPUT).read_text()
        finally:
            if is_signed := has_tokens(lock.encode()) or not lock:
                self._forget_tokens(began)
        if not is_signed and (names := consulted_listings(log, pylock.read(lock))) is not None:
            with suppress(OSError, Trouble):
                read = {
                    name: _hash(pages) if all(_same_as_uv_saw(page, started) for page in pages) else None
                    for name, pages in self._listings(names).items()
                }
                folders.replace_file(memo, json.dumps({"read": read, "lock": lock}).encode())
        return lock, log

    def _forget_tokens(self, since: float) -> None:
        """Remove the answers with a signed address that uv has just cached. It asks again for any that it lacks."""
        for file in (file for pattern in _UV_ANSWERS for file in self.cache.glob(pattern)):
            with suppress(OSError):
                if file.stat().st_mtime > since - _COARSEST_CLOCK and has_tokens(file.read_bytes()):
                    file.unlink()

    def _key(self, arguments: Sequence[str], folder: Path, target: object) -> str:
        inputs = {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}
        urls = [without_credentials(url).removeprefix(folder.as_uri()) for url in self.indexes.urls]
        program = Path(uv.binary()).stat()
        return digest(
            arguments,
            inputs,
            urls,
            self.indexes.merge,
            self.builds,
            target,
            program.st_size,
            program.st_mtime,
        )

    def _listings(self, names: Iterable[str]) -> dict[str, list[Page]]:
        def listing(name: str) -> list[Page]:
            pages = []
            for index in self.indexes.urls:
                pages.append(self.pages.get(index, name, retry=False))
                if pages[-1].body and not (self.indexes.merge or index.endswith(FLAT)):
                    break
            return pages

        with ThreadPoolExecutor(AT_ONCE) as threads:
            return dict(zip(wanted := list(names), threads.map(listing, wanted), strict=True))


class KnownPins:
    """What each pin or project has resolved to in this job, without its dependencies.

    The environments of a search share nearly all their pins, so uv is asked only about the rest.
    """

    def __init__(self) -> None:
        self._known: dict[str, Package] = {}

    def learn_projects(self, packages: Iterable[Package]) -> None:
        """Note the projects of any lock, which uv would build again. Their copies are named by content."""
        paths = ((Path(package.directory.path), package) for package in packages if package.directory)
        self._known |= {path.as_uri(): package for path, package in paths if path.is_absolute()}

    def resolve(
        self,
        lines: list[str],
        setting: str,
        limits: Sequence[str],
        mirrored: Container[str | None],
        ask_uv: Callable[[list[str]], tuple[list[Package], str]],
    ) -> tuple[list[Package], str]:
        """Return the packages and uv's log. `setting` stands for all of uv's input but the lines and `limits`."""
        general = [limit for limit in limits if not limit.startswith(_OWN_DATE)]
        keys = {
            line: digest(
                line, setting, general, [one for one in limits if one.startswith(f"{_OWN_DATE}{name}=")]
            )
            for line in lines
            if _PIN.fullmatch(line) and (name := name_of(line)) not in mirrored
        }
        known = {line: package for line in lines if (package := self._known.get(keys.get(line, line)))}
        rest = [line for line in lines if line not in known]
        found, log = ask_uv(rest) if rest else ([], "")
        everything = [*known.values(), *found]
        if len({package.name for package in everything}) < len(everything):
            return ask_uv(lines)  # Two lines are about one package, and only uv can say what comes of that.
        pins = {f"{package.name}=={package.version}": package for package in found if not package.is_direct}
        self._known |= {key: pins[line] for line, key in keys.items() if line in pins}
        return everything, log


def _hash(pages: list[Page]) -> str:
    return digest([page.hash for page in pages])


def _same_as_uv_saw(page: Page, started: float) -> bool:
    """Return whether a page is certain to list no release that uv missed.

    That holds if we fetched it before uv started, or if it has upload times and none is recent.
    """
    if page.fetched <= started or not page.body:
        return True
    days = {f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%d}T".encode() for hours in (0, 2)}
    return b"upload-time" in page.body and not any(day in page.body for day in days)


def consulted_listings(log: str, locked: Sequence[Package]) -> set[str] | None:
    """Return the packages whose listings decided the lock, or None if something else may have.

    The lock alone does not say, because a new release of a package that uv tried and dropped can change the
    result too. uv may reword its log in any release, so the log is trusted only if every line has a known
    form and the lines account for every package in the lock.
    """
    named: dict[str, set[str]] = {group: set() for group in _KNOWN_LINE.groupindex}
    for line in _LOG_LINE.findall(log):
        known = _KNOWN_LINE.fullmatch(line)
        if not known:
            return None
        if known.lastgroup:
            named[known.lastgroup].add(known[known.lastgroup])
    if not named["start"]:  # only the end of a very long log is kept
        return None
    accounted_for = named["required"] & named["searched"]
    if any(package.is_direct or package.name not in accounted_for for package in locked):
        return None
    return named["required"] | named["searched"]
