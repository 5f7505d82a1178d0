"""The disk budget."""

import os
import threading

import pytest

from orchestrator.envs.cache import Cache
from orchestrator.model.errors import Trouble
from orchestrator.system import folders
from orchestrator.system.watch import Watch
from tests.rigs.matrices import by_cell, run_scripts

MB = 10**6


def make(cache, name, size, links=()):
    with cache.lease({name: size}, Watch()):
        cache.make(name)
        cache.record(name, size, links)


def names(cache):
    return {item.name for item in cache.items()}


def test_evicts_the_least_recently_used_with_the_environments_that_link_to_it(tmp_path):
    cache = Cache(tmp_path, budget=10 * MB)
    make(cache, "wheels/a", 4 * MB)
    make(cache, "wheels/b", 4 * MB)
    make(cache, "envs/of-b", 1, ["wheels/b"])
    os.utime(tmp_path / "wheels/b/item.json", (1, 1))
    make(cache, "wheels/c", 4 * MB)
    assert names(cache) == {"wheels/a", "wheels/c"}


def test_never_evicts_what_is_in_use_but_waits_for_it(tmp_path):
    cache = Cache(tmp_path, budget=10 * MB)
    make(cache, "wheels/a", 6 * MB)
    waiting = threading.Event()

    def reserve():
        with cache.lease({"wheels/b": 6 * MB}, Watch(lambda *_: waiting.set())):
            pass

    with cache.lease({"wheels/a": 0}, Watch()):
        (other := threading.Thread(target=reserve)).start()
        assert waiting.wait(30)
        cache.clear(lambda _: True)
        assert names(cache) == {"wheels/a"}
    other.join()
    assert names(cache) == set()


def test_what_can_never_fit_is_refused_before_anything_is_evicted(tmp_path):
    cache = Cache(tmp_path, budget=10 * MB)
    make(cache, "wheels/a", MB)
    with pytest.raises(Trouble, match="FIRSTBAD_DISK_BUDGET"):
        make(cache, "wheels/b", 11 * MB)
    assert names(cache) == {"wheels/a"}


@pytest.mark.slow
def test_a_matrix_larger_than_the_budget_fetches_each_stack_once(firstbad, index, tmp_path, monkeypatch):
    for minor in range(4):
        index.add("torch", f"2.{minor}", files={"torch/kernels": os.urandom(2 * MB)})
    index.add("lib", "1.0")
    index.add("lib", "1.1")
    monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "7.5MB")
    done = run_scripts(
        firstbad, {"a": "import torch"}, "[axes]\nlib = 'all'\ntorch = 'all'", "--jobs 2", code=0
    )
    assert set(by_cell(done).values()) == {"pass"}
    assert len([file for file in index.downloads if file.startswith("torch")]) == 4
    cache = firstbad.json("cache")
    on_disk = folders.disk_use(tmp_path / "cache")
    assert on_disk <= cache["budget"] == 7.5 * MB
    assert cache["used"] == pytest.approx(on_disk, rel=0.2)

    monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "3MB")
    firstbad("cache trim")
    assert firstbad.json("cache")["used"] <= 3 * MB
    assert "does not fit in the disk budget" in firstbad("run matrix.toml --rerun", code=4).out


def test_clearing_removes_every_item_that_is_not_in_use(tmp_path):
    cache = Cache(tmp_path)
    for name in ("wheels/a", "wheels/b", "wheels/c"):
        cache.make(name)
        cache.record(name, 1)
    cache.clear(lambda item: True)
    assert cache.items() == []


def test_a_large_resolver_folder_is_measured_only_once_an_hour(tmp_path):
    def size():
        return next(item.size for item in Cache(tmp_path).items() if item.name == "resolver")

    def add(name):
        with (folder / name).open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 101 * MB)

    (folder := Cache(tmp_path).resolver).mkdir(parents=True)
    add("first")
    before = size()
    add("second")
    assert size() == before > 100 * MB
    os.utime(folder / "size", (0, 0))
    assert size() > 200 * MB
