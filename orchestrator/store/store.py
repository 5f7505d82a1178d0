"""The store of probes, runs and findings: its format, and how it is opened, read and written."""

import gzip
import os
import secrets
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from orchestrator.model.addresses import public, without_tokens
from orchestrator.model.checks import Checks
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.finding import Finding
from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest, from_json, in_json_strings, to_json
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Measurement
from orchestrator.model.recipe import Launch
from orchestrator.model.run import Entry, Run
from orchestrator.model.secrets import Secrets
from orchestrator.system import folders

DATABASE = "results.sqlite"
T = TypeVar("T")

FORMAT = 1
APPLICATION_ID = 0x46424144

TABLES = (
    "CREATE TABLE locks (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
    """CREATE TABLE probes (
        id TEXT PRIMARY KEY, key TEXT NOT NULL, repeat INTEGER NOT NULL, place TEXT NOT NULL,
        launch TEXT, outcome TEXT NOT NULL, started REAL NOT NULL, lock TEXT REFERENCES locks,
        body TEXT NOT NULL)""",
    "CREATE INDEX probes_by_key ON probes (key, repeat, started)",
    "CREATE INDEX probes_by_place ON probes (place, started)",
    "CREATE INDEX probes_by_launch ON probes (launch, started)",
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, matrix TEXT NOT NULL, started REAL NOT NULL, body TEXT NOT NULL)""",
    """CREATE TABLE entries (
        run TEXT NOT NULL REFERENCES runs, position INTEGER NOT NULL, probe TEXT REFERENCES probes,
        body TEXT NOT NULL, PRIMARY KEY (run, position))""",
    """CREATE TABLE findings (
        id TEXT PRIMARY KEY, run TEXT, matrix TEXT, created REAL NOT NULL, body TEXT NOT NULL)""",
)


def new_id() -> str:
    """Return a random id, so that stores from many machines can be merged."""
    return secrets.token_hex(6)


def default_folder() -> Path:
    return Path(os.environ.get("FIRSTBAD_STORE") or ".firstbad").expanduser()


def store_at(path: Path) -> Path:
    """Return the store that a user points at: by its folder, its database, or the folder that holds `.firstbad`."""
    for folder in (path, path / ".firstbad", *([path.parent] if path.name == DATABASE else [])):
        if (folder / DATABASE).is_file():
            return folder
    raise BadInput(f"{path} is not a store: it holds no {DATABASE}. Name a folder such as .firstbad.")


class Store:
    """The results in one folder. Safe to share between threads, and between commands that run at once."""

    def __init__(
        self, folder: Path | None = None, *, create: bool = True, hidden: Secrets | None = None
    ) -> None:
        """Where a command or a variable holds one of the `hidden` secrets, it is stored without, and read with it."""
        self._hidden = hidden or Secrets()
        self.folder = Path(folder or default_folder()).absolute()
        self._path = self.folder / DATABASE
        self._mutex = threading.RLock()
        self._locks: dict[str, Lock] = {}
        if not create and not (self._path.exists() and self._path.stat().st_size):
            raise BadInput(
                f"There are no results in {self.folder}. Run `firstbad run` or `firstbad bisect` first, "
                "or set FIRSTBAD_STORE."
            )
        with self._guard():
            if not self.folder.exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                (self.folder / ".gitignore").write_text("*\n")
            self._db = connect(self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            self._db.close()

    def add_probe(
        self,
        probe: Probe,
        log: str = "",
        checks: Checks | None = None,
        measurement: Measurement | None = None,
    ) -> None:
        error = probe.signature and replace(probe.signature, printed=without_tokens(probe.signature.printed))
        hidden = probe.launch and self._without_words(probe.launch)
        body = self._dump(replace(probe, signature=error, launch=hidden, lock=None, reused=False))
        lock = self._dump(probe.lock.without_tokens()) if probe.lock else None
        lock_id = digest(lock) if lock else None
        with self._guard(), self._db:
            if log:
                _write_compressed(self._log_path(probe.id), without_tokens(log))
            if checks is not None and checks != Checks():
                _write_compressed(self._checks_path(probe.id), without_tokens(to_json(checks)))
            if measurement:
                _write_compressed(self._measurement_path(probe.id), to_json(measurement))
            if lock:
                self._db.execute("INSERT OR IGNORE INTO locks VALUES (?, ?)", (lock_id, lock))
            row = (probe.id, probe.key, probe.repeat, _place(probe.case, probe.cell))
            launch = probe.launch.digest[:16] if probe.launch else None
            self._db.execute(
                "INSERT INTO probes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*row, launch, probe.outcome.value, probe.started.timestamp(), lock_id, body),
            )

    def add_run(self, run: Run) -> None:
        body = self._dump(replace(run, entries=(), findings=()))
        entries = [
            (
                run.id,
                position,
                entry.probe.id if entry.probe else None,
                self._dump(replace(entry, probe=None)),
            )
            for position, entry in enumerate(run.entries)
        ]
        with self._guard(), self._db:
            row = (run.id, run.matrix, run.started.timestamp(), body)
            self._db.execute("INSERT INTO runs VALUES (?, ?, ?, ?)", row)
            self._db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", entries)
            for finding in run.findings:
                self._insert_finding(finding, run.id)

    def add_finding(self, finding: Finding) -> None:
        with self._guard(), self._db:
            self._insert_finding(finding, None)

    def reusable(self, key: str, repeat: int, since: datetime | None = None) -> Probe | None:
        """Return the newest result for this key and repeat that is evidence."""
        found = self._probes(
            "key = ? AND repeat = ? AND outcome != 'error' AND started >= ? ORDER BY started DESC LIMIT 1",
            key,
            repeat,
            since.timestamp() if since else 0,
        )
        return found[0] if found else None

    def is_flaky(self, probe: Probe) -> bool:
        """Return whether a probe and its repeats have both passed and failed."""
        both = {Outcome.PASS, Outcome.FAIL}
        if not both <= {row[0] for row in self._rows("SELECT outcome FROM probes WHERE key = ?", probe.key)}:
            return False
        return both <= {other.outcome for other in self._probes("key = ?", probe.key) if probe.repeats(other)}

    def of_launch(self, launch: Launch, since: datetime | None = None, limit: int = 5000) -> list[Probe]:
        """Return the newest evidence about one reproducer, in whatever environments."""
        where = "launch = ? AND outcome != 'error' AND started >= ? ORDER BY started DESC LIMIT ?"
        return self._probes(where, launch.digest[:16], since.timestamp() if since else 0, limit)

    def first_pass_of(self, case: str, cell: Mapping[str, str], since: datetime) -> Probe | None:
        """Return a cell's first pass since a time, or else its last one before, which will have been reused."""
        where = "place = ? AND outcome = 'pass' ORDER BY started < ?, abs(started - ?) LIMIT 1"
        return next(iter(self._probes(where, _place(case, cell), since.timestamp(), since.timestamp())), None)

    def nightly_locks(self) -> list[Lock]:
        """Return the locks that may have a nightly in them."""
        with self._guard():
            rows = self._rows("SELECT body FROM locks WHERE body LIKE '%.dev20%'")
            return [self._load(Lock, body) for (body,) in rows]

    def last_run_of(self, case: str, cell: Mapping[str, str]) -> float | None:
        """Return when a cell was last probed without an error, in seconds since the epoch."""
        query = "SELECT max(started) FROM probes WHERE place = ? AND outcome != 'error'"
        when: float | None = self._rows(query, _place(case, cell))[0][0]
        return when

    def probe(self, probe_id: str) -> Probe:
        found = self._probes("id = ?", probe_id)
        if not found:
            raise damaged(self._path, f"probe {probe_id} is missing")
        return found[0]

    def find(self, prefix: str) -> Probe | Finding:
        """Return the one probe or finding whose id starts so."""
        where = "substr(id, 1, ?) = ? ORDER BY id LIMIT 5"
        found: list[Probe | Finding] = [
            *self._probes(where, len(prefix), prefix.lower()),
            *self._findings(where, len(prefix), prefix.lower()),
        ]
        if not found:
            raise BadInput(
                f"No probe or finding in {self.folder} has an id that starts with {prefix!r}. "
                "Take the id from the `look closer` line of an answer that you got in this folder."
            )
        if len(found) > 1:
            raise BadInput(f"{prefix!r} starts several ids: {', '.join(match.id for match in found)}.")
        return found[0]

    def log(self, probe_id: str) -> str:
        try:
            return gzip.decompress(self._log_path(probe_id).read_bytes()).decode()
        except FileNotFoundError:
            return ""

    def checks(self, probe_id: str) -> Checks | None:
        """Return what a probe's tests did. There is no record if it ran none, or ran under an older release."""
        return _read_compressed(Checks, self._checks_path(probe_id))

    def measurement(self, probe_id: str) -> Measurement | None:
        return _read_compressed(Measurement, self._measurement_path(probe_id))

    def matrices(self) -> list[str]:
        return [row[0] for row in self._rows("SELECT DISTINCT matrix FROM runs ORDER BY matrix")]

    def run_outlines(self, matrix: str) -> list[Run]:
        """Return a matrix's runs, newest first, without their cells and findings."""
        rows = self._rows("SELECT body FROM runs WHERE matrix = ? ORDER BY started DESC", matrix)
        with self._guard():
            return [self._load(Run, body) for (body,) in rows]

    def whole_run(self, outline: Run) -> Run:
        rows = self._rows(
            "SELECT e.body, p.lock, p.body FROM entries e LEFT JOIN probes p ON p.id = e.probe "
            "WHERE e.run = ? ORDER BY e.position",
            outline.id,
        )
        with self._guard():
            entries = tuple(
                replace(self._load(Entry, entry), probe=self._probe(lock, probe) if probe else None)
                for entry, lock, probe in rows
            )
            findings = tuple(self._findings("run = ? ORDER BY created", outline.id))
        return replace(outline, entries=entries, findings=findings)

    def findings(self, matrix: str | None = None) -> list[Finding]:
        """Return the findings of one matrix, or all of them, newest first."""
        return self._findings("(?1 IS NULL OR matrix = ?1) ORDER BY created DESC", matrix)

    def merge(self, other: "Store") -> int:
        """Copy in all that the other store has and this one lacks, and count the new probes."""
        if other._path.resolve() == self._path.resolve():
            return 0
        with self._guard():
            self._db.execute("ATTACH DATABASE ? AS other", (str(other._path),))
            try:
                new = [
                    row[0] for row in self._rows("SELECT id FROM other.probes EXCEPT SELECT id FROM probes")
                ]
                paths = other._log_path, other._checks_path, other._measurement_path
                for file in filter(Path.is_file, (path(name) for path in paths for name in new)):
                    folders.replace_file(self.folder / "logs" / file.name, file.read_bytes())
                with self._db:
                    for table in ("locks", "probes", "runs", "entries", "findings"):
                        self._db.execute(f"INSERT OR IGNORE INTO {table} SELECT * FROM other.{table}")
            finally:
                self._db.execute("DETACH DATABASE other")
        return len(new)

    def _insert_finding(self, finding: Finding, run: str | None) -> None:
        body = in_json_strings(self._dump(finding), public)
        row = (finding.id, run, finding.matrix, finding.created.timestamp(), body)
        self._db.execute("INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?)", row)

    def _findings(self, where: str, *values: object) -> list[Finding]:
        with self._guard():
            rows = self._rows(f"SELECT body FROM findings WHERE {where}", *values)
            return [from_json(Finding, body) for (body,) in rows]

    def _probes(self, where: str, *values: object) -> list[Probe]:
        with self._guard():
            return [
                self._probe(*row)
                for row in self._rows(f"SELECT lock, body FROM probes WHERE {where}", *values)
            ]

    def _probe(self, lock_id: str | None, body: str) -> Probe:
        if lock_id and lock_id not in self._locks:
            ((lock,),) = self._rows("SELECT body FROM locks WHERE id = ?", lock_id)
            self._locks[lock_id] = self._load(Lock, lock)
        return replace(self._load(Probe, body), lock=self._locks[lock_id] if lock_id else None)

    def _dump(self, value: object) -> str:
        body = to_json(value)
        distinct = self._hidden.distinct
        return in_json_strings(body, distinct.set_aside) if distinct.find(body) else body

    def _without_words(self, launch: Launch) -> Launch:
        """Set aside the secrets that are ordinary words. In a program's name or another field, they are just words."""
        words = self._hidden.common.values
        hide = Secrets({name: words[name] for name in launch.secrets if name in words}).set_words_aside
        return replace(
            launch,
            command=(*launch.command[:1], *map(hide, launch.command[1:])),
            variables={name: hide(value) for name, value in launch.variables.items()},
        )

    def _load(self, kind: type[T], body: str) -> T:
        return from_json(kind, in_json_strings(body, self._hidden.put_back) if "[secret $" in body else body)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._guard():
            return self._db.execute(query, values).fetchall()

    def _log_path(self, probe_id: str) -> Path:
        return self.folder / "logs" / f"{probe_id}.log.gz"

    def _checks_path(self, probe_id: str) -> Path:
        return self.folder / "logs" / f"{probe_id}.checks.json.gz"

    def _measurement_path(self, probe_id: str) -> Path:
        return self.folder / "logs" / f"{probe_id}.measurement.json.gz"

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._mutex:
            try:
                yield
            except (sqlite3.OperationalError, OSError) as error:
                raise Trouble(f"Cannot use the store in {self.folder}: {error}.") from error
            except (sqlite3.DatabaseError, ValueError) as error:
                raise damaged(self._path, str(error).splitlines()[0]) from error


def _read_compressed(kind: type[T], path: Path) -> T | None:
    try:
        return from_json(kind, gzip.decompress(path.read_bytes()).decode())
    except FileNotFoundError:
        return None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise damaged(path, str(error).splitlines()[0]) from error


def _write_compressed(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(errors="replace"), 5))


def _place(case: str, cell: Mapping[str, str]) -> str:
    return digest(case, dict(cell))[:16]


def connect(path: Path) -> sqlite3.Connection:
    """Open or create the database. One that we cannot read is refused before anything is written."""
    # The default journal, as WAL needs shared memory that network file systems do not have.
    db = sqlite3.connect(path, timeout=60, check_same_thread=False)
    try:
        if _is_empty(db):
            with db:
                db.execute("BEGIN IMMEDIATE")
                if _is_empty(db):
                    for statement in TABLES:
                        db.execute(statement)
                    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {FORMAT}")
        _check(db, path)
    except BaseException:
        db.close()
        raise
    return db


def damaged(path: Path, detail: object) -> BadInput:
    return BadInput(
        f"The store {path} is damaged ({detail}), and was left as it is. "
        "Restore it from a copy, or move its folder aside to start a new one."
    )


def _is_empty(db: sqlite3.Connection) -> bool:
    """Return whether the database has neither tables nor another program's numbers."""
    questions = ("SELECT count(*) FROM sqlite_master", "PRAGMA application_id", "PRAGMA user_version")
    return not any(db.execute(question).fetchone()[0] for question in questions)


def _check(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise BadInput(f"{path} is not a firstbad store. Set FIRSTBAD_STORE to another folder.")
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise BadInput(
            f"The store {path} has format {found}, and this firstbad reads up to format {FORMAT}. "
            "Upgrade firstbad, or set FIRSTBAD_STORE to another folder."
        )
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(path, verdict.splitlines()[-1])
