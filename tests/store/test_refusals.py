"""A store that we cannot read is refused, and left as it is."""

import sqlite3
from contextlib import closing

import pytest

from tests.rigs.matrices import run_scripts


def newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE mine (a)")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:10_000])


def overwritten(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


def not_a_database(path):
    path.write_text("version https://git-lfs.invalid/spec/v1\n" * 10)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (newer, "Upgrade firstbad"),
        (foreign, "not a firstbad store"),
        *((spoil, "damaged") for spoil in (cut_short, overwritten, not_a_database)),
    ],
)
def test_is_refused_clearly_and_left_untouched(firstbad, index, spoil, words):
    run_scripts(firstbad, {"a": ""}, code=0)
    spoil(database := firstbad.folder / ".firstbad" / "results.sqlite")
    before = database.read_bytes()
    for command in ("run matrix.toml --rerun", "report", "diff", "show 00"):
        assert words in firstbad(command, code=2).err
    assert database.read_bytes() == before
