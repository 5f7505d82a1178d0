"""Results that the release stored are found again, and not run again.

A probe's key covers the interpreter and the host, so no fixture matches the machine that runs the tests.
These tests move the format-1 store here: they rewrite those parts alone, and compute the keys with a copy of
the release's formula. Nothing in that copy comes from `orchestrator`.
"""

import hashlib
import json
import os
import platform
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from packaging import tags

from tests.rigs.nights import BAD, GOOD, matrix

FORMAT_1 = Path(__file__).parents[1] / "store" / "format-1"
REPRO = 'import lib\nprint("héllo")\nlib.work()\n'
COMPILER, TOOLKIT = "c++ (Debian 12.2.0-14+deb12u1) 12.2.0", "13.0"
"""The host that wrote the store had these, and stand-ins give them to this one."""
SETTINGS_THEN = "acdbfc9a7afff14397531b4992e43881c7ffbedcfd73d42ea90c3074fe8166ca"
"""This is the hash of the variables that probes inherited on that host."""
INHERITED = ("HF_", "HUGGING", "TRANSFORMERS_", "TORCH_HOME", "CC", "CXX", "LANG", "LC_", "TZ")


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def released_key(probe, lock, settings):
    launch = digest({name: value for name, value in probe["launch"].items() if name != "expect"})
    files = sorted([one["name"], one["version"], one["hash"], one["build"]] for one in lock["distributions"])
    locked = digest(lock["python"], lock["python_build"], lock["platform"], None, files)
    return digest(launch, locked, probe["kind"], settings, [COMPILER, TOOLKIT])


def probes_with_locks(database):
    rows = database.execute("SELECT p.body, l.body FROM probes p JOIN locks l ON l.id = p.lock").fetchall()
    return [(json.loads(probe), json.loads(lock)) for probe, lock in rows]


@pytest.fixture
def database(firstbad):
    folder = shutil.copytree(FORMAT_1, firstbad.folder / ".firstbad")
    with closing(sqlite3.connect(folder / "results.sqlite")) as connection:
        yield connection


@pytest.fixture
def stored(firstbad, index, database, tmp_path, monkeypatch):
    """Set up the store's script, releases and tools, move its probes to this host, and give their ids."""
    firstbad.write("repro.py", REPRO)
    index.series("lib", ["1.0", "1.1", "1.2"], lambda version: BAD if version == "1.2" else GOOD)
    for name, says in {"c++": COMPILER, "nvcc": f"release {TOOLKIT}"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / "bin" / name).chmod(0o755)
    for name in [name for name in os.environ if name.startswith(INHERITED)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LANG", "C.UTF-8")
    here = {
        "python": platform.python_version(),
        "python_build": sys.version,
        "platform": next(iter(tags.platform_tags())),
    }
    ids = set()
    with database:
        for probe, lock in probes_with_locks(database):
            lock |= here
            probe["kind"]["platform"] = f"{sys.platform}-{platform.machine()}"
            probe["key"] = released_key(probe, lock, digest({"LANG": "C.UTF-8"}))
            row = {
                "id": probe["id"],
                "key": probe["key"],
                "probe": json.dumps(probe),
                "lock": json.dumps(lock),
            }
            database.execute("UPDATE probes SET key = :key, body = :probe WHERE id = :id", row)
            database.execute(
                "UPDATE locks SET body = :lock WHERE id = (SELECT lock FROM probes WHERE id = :id)", row
            )
            ids.add(probe["id"])
    return ids


def test_the_copied_formula_gives_the_keys_that_the_release_stored(database):
    probes = probes_with_locks(database)
    assert len(probes) == 9
    for probe, lock in probes:
        assert released_key(probe, lock, SETTINGS_THEN) == probe["key"]


def test_a_bisection_is_answered_from_the_released_store(firstbad, stored):
    done = firstbad.json("bisect repro.py -p lib --good 1.1 --bad 1.2")
    assert (done["last_good"], done["first_bad"], done["signature"]) == ("1.1", "1.2", "ValueError: the bug")
    assert done.searched == [] and len({probe["id"] for probe in done["probes"]} & stored) == 2


def test_a_matrix_is_answered_from_the_released_store(firstbad, stored):
    matrix(firstbad, 'lib = ["1.0", "1.1", "1.2"]')
    done = firstbad.json("run m.toml", code=1)
    assert [cell["outcome"] for cell in done["cells"]] == ["pass", "pass", "fail"]
    assert done.fresh == [] and {cell["probe"] for cell in done["cells"]} <= stored
