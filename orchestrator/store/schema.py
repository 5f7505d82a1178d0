"""This module defines the store's format, and opens a store safely."""

import sqlite3
from pathlib import Path

from orchestrator.model.errors import BadInput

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
