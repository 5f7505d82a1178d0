import json
import platform
from pathlib import Path

import pytest
import tomli_w

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes.freeze import Asked
from orchestrator.spec.freezes.reading import parse_freeze, read_freeze

SAMPLES = Path(__file__).parent / "samples"
LOCKS = {"uv-lock.toml": "uv.lock", "pylock.toml": "pylock.toml", "poetry-lock.toml": "poetry.lock"}
COMMIT = "0a1b2c3d4e" * 4
INDEX = {"registry": "https://example.org/simple"}


def parse(lock, python=None, asked=None):
    # The padding makes tomli-w write `[[package]]` tables, as the real tools do.
    packages = [package | {"padding": "x" * 100} for package in lock["package"]]
    return parse_freeze(tomli_w.dumps(lock | {"package": packages}), SAMPLES, python, asked=asked)


@pytest.mark.parametrize("name", LOCKS)
@pytest.mark.parametrize(("python", "numpy"), [("3.10", "2.2.6"), ("3.12.1", "2.3.1")])
def test_a_lock_is_narrowed_to_one_python_and_this_platform(name, python, numpy):
    freeze = read_freeze(SAMPLES / name, python)
    assert (freeze.format, freeze.complete, freeze.assumed_python) == (LOCKS[name], True, None)
    assert freeze.pins == {"numpy": numpy, "six": "1.17.0"}
    assert freeze.loose == (f"lib @ git+https://example.org/lib@{COMMIT}#subdirectory=py",)
    assert freeze.unavailable == {"demo": "the lock's own project"}


@pytest.mark.parametrize("name", LOCKS)
def test_with_no_python_given_one_that_the_lock_allows_is_assumed(name):
    text = (SAMPLES / name).read_text().replace(">=3.10", "==3.10.*")
    freeze = parse_freeze(f"My lock:\n```toml\n{text}```\n", SAMPLES)
    assert (freeze.assumed_python, freeze.python, freeze.pins["numpy"]) == ("3.10", None, "2.2.6")


def with_builds_of_torch(asked):
    def torch(build):
        return {"name": "torch", "version": f"2.5.1{build}", "source": INDEX}

    def locked(build):
        # With no hash, which uv must not go and work out.
        return torch(build) | {
            "wheels": [{"url": f"https://example.org/torch-2.5.1{build}-py3-none-any.whl"}]
        }

    project = {
        "name": "demo",
        "version": "1",
        "source": {"virtual": "."},
        "optional-dependencies": {"cpu": [torch("+cpu")], "cu124": [torch("+cu124")]},
        "dev-dependencies": {"rocm": [torch("+rocm6.2")]},
    }
    parts = [{"extra": "cpu"}, {"extra": "cu124"}, {"group": "rocm"}]
    lock = {
        "version": 1,
        "requires-python": ">=3.10",
        "conflicts": [[{"package": "demo"} | p for p in parts]],
    }
    return parse(lock | {"package": [project, *map(locked, ["+cpu", "+cu124", "+rocm6.2"])]}, asked=asked)


@pytest.mark.parametrize(
    ("asked", "build", "notes"),
    [
        (Asked(), "cpu", 2),
        (Asked(extras={"cu124"}), "cu124", 0),
        (Asked(groups={"rocm"}, is_all=True), "rocm6.2", 0),
        (Asked(is_all=True), None, 0),
    ],
)
def test_of_conflicting_parts_the_one_that_is_asked_for_is_taken(asked, build, notes):
    freeze = with_builds_of_torch(asked)
    assert (freeze.cuda, len(freeze.not_understood)) == (build, notes)


def test_two_extras_that_conflict_cannot_both_be_asked_for():
    with pytest.raises(BadInput, match=r"extra cpu and extra cu124 conflict.*only one"):
        with_builds_of_torch(Asked(extras={"cpu", "cu124"}))


def test_a_uv_lock_that_lost_its_end_is_refused():
    with pytest.raises(BadInput, match=r"lock is damaged.*six"):
        parse_freeze((SAMPLES / "uv-lock.toml").read_text().rpartition("[[package]]")[0], SAMPLES)


def test_a_pipfile_lock_has_categories_sources_and_a_python():
    sources = [{"name": name, "url": f"https://{name}.example.org/simple"} for name in ("main", "house")]
    lock = {
        "_meta": {"requires": {"python_version": "3.9"}, "sources": sources},
        "default": {
            "corp": {"version": "==1.0", "index": "house", "hashes": ["sha256:5d9a"]},
            "fork": {"git": "https://example.org/fork", "ref": COMMIT},
            "lib": {"version": "==2.1", "markers": "python_version < '3.10'"},
            "winonly": {"version": "*", "markers": "sys_platform == 'win32'"},
            "common": {"path": "../common"},
        },
        "develop": {"lib": {"version": "==2.2"}, "tool": {"version": "==3"}},
    }
    freeze = parse_freeze(json.dumps(lock, indent=4), SAMPLES)
    assert (freeze.format, freeze.python, freeze.complete) == ("Pipfile.lock", "3.9", True)
    assert (freeze.pins, list(freeze.private)) == ({"corp": "1.0", "lib": "2.1", "tool": "3"}, ["common"])
    assert freeze.loose == (f"fork @ git+https://example.org/fork@{COMMIT}",)
    assert [freeze.origins[name].index for name in ("lib", "corp")] == [source["url"] for source in sources]
    assert freeze.origins["corp"].hashes == {"5d9a"}


def test_a_pixi_lock_gives_its_test_environment_on_this_platform(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    freeze = read_freeze(SAMPLES / "pixi-lock.yaml")
    assert (freeze.format, freeze.python, list(freeze.private)) == ("pixi.lock", "3.11.17", ["common"])
    assert freeze.pins == {"lib": "2.10", "six": "1.17.0", "tool": "1.0"}
    assert freeze.loose == (f"fork @ git+https://example.org/fork@{COMMIT}",)
    assert freeze.origins["lib"].hashes == {"9c4b"}
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(BadInput, match="no packages for linux-aarch64"):
        read_freeze(SAMPLES / "pixi-lock.yaml")


def test_an_old_poetry_lock_is_narrowed_without_markers_on_packages():
    windows = {"version": "*", "markers": 'sys_platform == "win32"'}
    packages = [
        {"name": "docker", "version": "7.0.0", "dependencies": {"pywin32": windows}},
        {"name": "numpy", "version": "1.24.4", "python-versions": ">=3.8"},
        {"name": "numpy", "version": "1.26.4", "python-versions": ">=3.9"},
        {"name": "pywin32", "version": "306"},
    ]
    lock = {"package": packages, "metadata": {"lock-version": "2.0"}}
    assert parse(lock, "3.8").pins == {"docker": "7.0.0", "numpy": "1.24.4"}
    assert parse(lock, "3.11").pins == {"docker": "7.0.0", "numpy": "1.26.4"}
    assert list(parse(lock).unavailable) == ["pywin32"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('# lock\n[[package]]\nname = "a\n', "line 3"),
        ('[[packages]]\nname = "a"\nversion = 2.10\n', "shape"),
        ('{"_meta": {},\n"default": {', "line 2"),
        ("version: 6\nenvironments: {}\n", "shape"),
    ],
)
def test_a_damaged_lock_is_refused(text, message):
    with pytest.raises(BadInput, match=f"lock is damaged.*{message}"):
        parse_freeze(text, SAMPLES)


def test_a_source_of_unknown_type_is_not_taken_for_an_index():
    package = {"name": "lib", "version": "1.0", "groups": ["main"], "source": {"type": "hg"}}
    freeze = parse({"package": [package], "metadata": {}})
    assert (freeze.pins, freeze.unavailable) == ({}, {"lib": "its source is of the unknown type 'hg'"})


def test_a_pdm_lock_has_its_own_markers_and_repositories():
    packages = [
        {"name": "lib", "version": "1.1", "groups": ["default"], "marker": 'python_version < "3.11"'},
        {"name": "lib", "version": "2.1", "groups": ["default"], "marker": 'python_version >= "3.11"'},
        {
            "name": "fork",
            "version": "1.0",
            "git": "https://example.org/fork",
            "ref": "main",
            "revision": "0a1b",
        },
        {"name": "common", "version": "1.0", "path": "../common"},
        {"name": "corp", "version": "1.0", "files": [{"file": "corp-1.0+house-py3-none-any.whl"}]},
    ]
    freeze = parse({"metadata": {"lock_version": "4.5.0"}, "package": packages}, "3.12")
    assert (freeze.format, freeze.pins, list(freeze.private)) == (
        "pdm.lock",
        {"lib": "2.1"},
        ["common", "corp"],
    )
    assert freeze.local == {"corp": "1.0+house"}
    assert freeze.loose == ("fork @ git+https://example.org/fork@0a1b",)
