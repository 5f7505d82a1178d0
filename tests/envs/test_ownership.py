"""The cache removes only what it made, and only while no command uses it."""

import json
import os
import shutil

import pytest

from orchestrator.envs.cache import RECENT, Cache
from orchestrator.model.errors import Trouble
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch
from tests.rigs.command import until
from tests.rigs.foreign import LONG_AGO, ForeignFiles
from tests.rigs.index import SILENT
from tests.rigs.matrices import by_cell, run_scripts


def names(cache):
    return {item.name for item in cache.items()}


def as_before_marks(cache):
    """Give a cache the layout of releases before 0.2: no marks, and the resolver's files loose in `resolver`."""
    for mark in cache.glob(f"*/*/.{folders.OURS}-*"):
        mark.unlink()
    resolver = folders.resolver_folder(cache)
    shutil.rmtree(resolver / "snapshots")
    for path in resolver.iterdir():
        path.rename(resolver.parent / path.name)
    resolver.rmdir()


@pytest.mark.slow
@pytest.mark.parametrize("removal", ["cache clear", "cache trim"])
def test_the_cache_of_an_earlier_release_is_reused_counted_and_removed(
    firstbad, index, lib, tmp_path, monkeypatch, removal
):
    run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0", code=0)
    cache, downloads = Cache(), index.downloads
    before = names(cache)
    assert {name.partition("/")[0] for name in before} == {"envs", "wheels", "snapshots", "resolver"}
    as_before_marks(cache.folder)
    foreign = ForeignFiles(tmp_path / "outside", seed=1)
    for name in ("envs", "wheels", "snapshots"):
        foreign.plant(cache.folder / name)
    for name in ("notes.txt", "model-v2/weights", "clones/thesis/HEAD", "listings/flats.csv"):
        foreign.write(cache.folder / "resolver" / name, "mine")

    if removal == "cache clear":
        assert by_cell(firstbad.json("run matrix.toml --rerun")) == {"1.0": "pass"}
        assert index.downloads == downloads
    assert names(Cache()) == before
    for path in (cache.resolver, *cache.folder.glob("snapshots/*/a.py")):
        os.utime(path if path.is_dir() else path.parent, (LONG_AGO, LONG_AGO))
    monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "1kB")
    firstbad(removal)
    assert not any((cache.folder / name).exists() for name in before - {"resolver"})
    assert not cache.resolver.exists() and not list(cache.folder.glob("resolver/simple-v*"))
    assert foreign.changed() == []


def test_a_folder_with_the_very_name_of_an_item_is_left_alone(tmp_path):
    cache = Cache(tmp_path)
    for name in ("envs/a-0", "wheels/a"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine").write_text("mine")
    with cache.lease({"wheels/a": 1}, Watch(), own=("envs/a", 1)) as lease:
        assert lease.own == "envs/a-1"
        with pytest.raises(Trouble, match="nothing shows that firstbad made"):
            cache.make("wheels/a")
    cache.clear(lambda _: True)
    assert len(list(tmp_path.glob("*/*/mine"))) == 2


def test_what_a_killed_command_half_made_is_removed(tmp_path):
    cache = Cache(tmp_path)
    (cache.make("wheels/a") / "files").mkdir()
    (tmp_path / "tmp" / ("0" * 16)).mkdir()
    (tmp_path / "leases" / f"{'0' * 16}.json").write_text(json.dumps({"wheels/a": 1}))
    (tmp_path / "leases" / f"{folders.OURS}-dead").touch()
    Cache(tmp_path)
    assert [path for name in ("wheels", "tmp", "leases") for path in (tmp_path / name).iterdir()] == []


def test_a_snapshot_that_has_gained_a_file_is_no_longer_ours(tmp_path):
    cache, snapshots = Cache(tmp_path), Snapshots(tmp_path)
    mine = snapshots.path(snapshots.add({"a.py": ""})) / "mine"
    mine.write_text("mine")
    cache.clear(lambda _: True)
    assert mine.exists() and names(Cache(tmp_path)) == set()


def test_a_job_of_many_days_keeps_its_snapshots_and_the_resolvers_files(tmp_path):
    cache, snapshots = Cache(tmp_path, budget=1), Snapshots(tmp_path)
    with cache.in_use():
        used, unused = (snapshots.path(snapshots.add({"a.py": text})) for text in "ab")
        (job,) = (tmp_path / "leases").iterdir()
        for path, when in {job: 0, used: 1, unused: -2 * RECENT, cache.resolver: -2 * RECENT}.items():
            os.utime(path, (LONG_AGO + when,) * 2)
        cache.trim()
        cache.clear(lambda _: True)
        assert names(cache) == {f"snapshots/{used.name}", "resolver"}
    cache.trim()
    assert names(cache) == set()


def test_clearing_bytecode_spares_what_is_in_use_and_a_folder_of_the_case(tmp_path):
    cache, snapshots = Cache(tmp_path), Snapshots(tmp_path)
    snapshot = snapshots.add({"bytecode/a.py": ""})
    for name in ("wheels/idle", "wheels/used"):
        (cache.make(name) / "bytecode").mkdir()
        cache.record(name, 1)
    with cache.lease({"wheels/used": 1}, Watch()):
        cache.forget_bytecode()
    assert {path.parent.name for path in tmp_path.glob("*/*/bytecode")} == {"used", snapshot}


def test_removing_a_link_changes_nothing_behind_it(tmp_path):
    foreign = ForeignFiles(tmp_path / "outside", seed=1)
    (tmp_path / "link").symlink_to(tmp_path / "outside")
    folders.remove(tmp_path / "link")
    assert foreign.changed() == []


@pytest.mark.slow
def test_clearing_takes_nothing_from_a_search_between_its_probes_or_from_an_open_shell(
    firstbad, index, lib, tmp_path
):
    index.fail("/simple/lib/", SILENT)
    search = firstbad.spawn("bisect repro.py --package lib --good 1.0")
    cache = Cache()
    snapshot = Snapshots(cache.folder).add({"repro.py": firstbad.folder / "repro.py"})
    until(lambda: index.requests)
    firstbad("cache clear")
    assert names(Cache()) == {f"snapshots/{snapshot}", "resolver"}
    search.kill()
    search.wait()
    index.mend()

    probe = run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0", code=0)["cells"][0]["probe"]
    script = f"touch {tmp_path}/open; until [ -e {tmp_path}/go ]; do sleep 0.02; done; python a.py"
    shell = firstbad.spawn("shell", probe, "-- sh -c", [script])
    until((tmp_path / "open").exists)
    before = names(Cache())
    firstbad("cache clear")
    assert names(Cache()) == before
    (tmp_path / "go").touch()
    assert shell.wait() == 0
    firstbad("cache clear")
    assert names(Cache()) == set()
