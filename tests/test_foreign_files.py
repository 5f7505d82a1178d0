"""No command removes or replaces a file that firstbad did not make."""

import os
import shutil

import click
import pytest

from orchestrator.cli.program import firstbad as program
from orchestrator.report.formats.markdown import END, START
from tests.rigs.foreign import LONG_AGO, ForeignFiles
from tests.rigs.projects import FINE, broken, publish, pyproject, suite_of, uv_in

CACHE_FOLDERS = (
    *("", "envs", "wheels", "images", "pulls", "overlays", "snapshots", "leases", "locks", "tmp", "surveys"),
    *("queues", "workers", "resolver", "resolver/clones", "resolver/projects", "resolver/listings"),
)
COMMANDS = {
    "cases": [""],
    "schema": ["matrix"],
    "doctor": [""],
    "new": ["cases/fresh"],
    "fetch": ["matrix.toml"],
    "run": ["matrix.toml", "matrix.toml --rerun"],
    "bisect": ["repro.py --package lib --good 1.0"],
    "blame": ["repro.py --with lib --good 2010-12-01 --constraints cases/constraints.txt"],
    "triage": ["report.md --yes --with lib"],
    "upgrade": ["--write -- python -m unittest"],
    "bounds": ["--write -- python -m unittest"],
    "diff": [""],
    "show": ["{probe}"],
    "shell": ["{probe} -- true"],
    "verify": ["{finding}"],
    "merge": ["../shard"],
    "report": ["--out ../site --with-logs", "--out ../site", "--format badge", "--update README.md"],
    "cache": [""],
    "cache trim": [""],
    "cache clear": ["--envs", "--bytecode", ""],
}


def names_of(group, prefix=""):
    for name, command in group.commands.items():
        yield prefix + name
        if isinstance(command, click.Group):
            yield from names_of(command, f"{prefix}{name} ")


def test_every_command_is_tried():
    assert COMMANDS.keys() == set(names_of(program))


@pytest.mark.slow
def test_foreign_files_in_every_given_folder_survive_every_command(firstbad, index, tmp_path, monkeypatch):
    publish(index, "lib", FINE)
    firstbad.write("pyproject.toml", pyproject(["lib>=1.0"]))
    uv_in(firstbad.folder, "lock")
    publish(index, "lib", FINE, broken(), first=1)
    firstbad.write("test_app.py", suite_of("lib"))
    firstbad.write("repro.py", "import lib\nprint('a log')\nlib.work()\n")
    firstbad.write("matrix.toml", 'cases = ["repro.py"]\n[axes]\nlib = ["1.0", "1.1"]\n')
    firstbad.write("report.md", "Works with lib 1.0, fails with lib 1.2:\n```\nimport lib\nlib.work()\n```\n")
    firstbad.write("README.md", f"{START}\n{END}\n")
    monkeypatch.setenv("FIRSTBAD_UV_CACHE", str(tmp_path / "uv"))
    monkeypatch.setattr("tempfile.tempdir", None)
    given = [tmp_path / "cache" / name for name in CACHE_FOLDERS]
    given += [tmp_path / name for name in ("tmp", "uv", "site", "site/logs", "site/findings", "work/cases")]
    given += [tmp_path / store / name for store in ("store", "shard") for name in ("", "logs")]
    foreign = ForeignFiles(tmp_path / "outside", seed=23)
    for folder in given:
        foreign.plant(folder)

    monkeypatch.setenv("FIRSTBAD_STORE", str(tmp_path / "shard"))
    firstbad("run matrix.toml")
    monkeypatch.setenv("FIRSTBAD_STORE", str(tmp_path / "store"))
    probe = firstbad.json("run matrix.toml")["cells"][0]["probe"]
    # Again, now that the folders are in use. A copy of an item is the user's too.
    for folder in given:
        foreign.plant(folder)
    items = [tmp_path / "cache" / item["name"] for item in firstbad.json("cache")["items"]]
    copies = [
        shutil.copytree(item, item.with_name(f"{item.name}.kept"), symlinks=True)
        for item in items
        if item.name != "resolver"
    ]
    assert {copy.parent.name for copy in copies} == {"envs", "wheels", "snapshots"}

    for name, variants in COMMANDS.items():
        if name == "cache trim":
            monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "1kB")
            for snapshot in (tmp_path / "cache/snapshots").iterdir():
                if snapshot.is_dir() and not snapshot.is_symlink():
                    os.utime(snapshot, (LONG_AGO, LONG_AGO))
        for words in variants:
            if "{finding}" in words:
                words = words.format(finding=firstbad.json("bisect", COMMANDS["bisect"][0])["id"])
            done = firstbad(name, words.format(probe=probe), code=None)
            assert done.code in (0, 1), f"{name} {words}\n{done.err}\n{done.out}"
            assert foreign.changed() == [], f"{name} {words}"
        if name == "cache trim":
            assert [item["name"] for item in firstbad.json("cache")["items"]] == ["resolver"]
            firstbad("run matrix.toml --rerun", code=4)
            monkeypatch.delenv("FIRSTBAD_DISK_BUDGET")
            firstbad("run matrix.toml --rerun")
    assert firstbad.json("cache")["items"] == []
    assert not any(item.exists() for item in items if item.name != "resolver")
    assert all(any(copy.iterdir()) for copy in copies)


def test_a_new_case_is_not_written_through_a_link(firstbad, tmp_path):
    (firstbad.folder / "case.py").symlink_to(tmp_path / "elsewhere.py")
    assert "exists already" in firstbad("new case", code=2).err
    assert not (tmp_path / "elsewhere.py").exists()


def test_merging_does_not_write_to_a_file_that_is_no_store(firstbad):
    theirs = firstbad.write("theirs/results.sqlite", "")
    assert "no results" in firstbad("merge theirs", code=2).err
    assert theirs.read_bytes() == b""
