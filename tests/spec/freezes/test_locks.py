from pathlib import Path

import pytest
import tomli_w

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes import parse_freeze, read_freeze

SAMPLES = Path(__file__).parent / "samples"
LOCKS = {"uv-lock.toml": "uv.lock", "pylock.toml": "pylock.toml", "poetry-lock.toml": "poetry.lock"}
INDEX = {"registry": "https://example.org/simple"}


def parse(lock, python=None):
    # The padding makes tomli-w write `[[package]]` tables, as the real tools do.
    packages = [package | {"padding": "x" * 100} for package in lock["package"]]
    return parse_freeze(tomli_w.dumps(lock | {"package": packages}), SAMPLES, python)


@pytest.mark.parametrize("name", LOCKS)
@pytest.mark.parametrize(("python", "numpy"), [("3.10", "2.2.6"), ("3.12.1", "2.3.1")])
def test_a_lock_is_narrowed_to_one_python_and_this_platform(name, python, numpy):
    freeze = read_freeze(SAMPLES / name, python)
    assert (freeze.format, freeze.complete, freeze.assumed_python) == (LOCKS[name], True, None)
    assert freeze.pins == {"numpy": numpy, "six": "1.17.0"}
    assert freeze.loose == ("lib @ git+https://example.org/lib@0a1b2c#subdirectory=py",)
    assert freeze.unavailable == {"demo": "the lock's own project"}


@pytest.mark.parametrize("name", LOCKS)
def test_with_no_python_given_one_that_the_lock_allows_is_assumed(name):
    text = (SAMPLES / name).read_text().replace(">=3.10", "==3.10.*")
    freeze = parse_freeze(f"My lock:\n```toml\n{text}```\n", SAMPLES)
    assert (freeze.assumed_python, freeze.python, freeze.pins["numpy"]) == ("3.10", None, "2.2.6")


def test_of_conflicting_extras_the_first_is_taken_and_the_other_reported():
    def torch(build):
        return {"name": "torch", "version": f"2.5.1+{build}", "source": INDEX}

    builds = ["cpu", "cu124"]
    project = {
        "name": "demo",
        "source": {"virtual": "."},
        "dependencies": [torch("cpu") | {"marker": "extra == 'extra-4-demo-cpu'"}],
        "optional-dependencies": {"cpu": [], "cu124": [torch("cu124")]},
    }
    conflicts = [[{"package": "demo", "extra": build} for build in builds]]
    freeze = parse({"version": 1, "conflicts": conflicts, "package": [project, *map(torch, builds)]})
    assert (freeze.pins, freeze.cuda) == ({"torch": "2.5.1"}, "cpu")
    assert freeze.not_understood == ("extra cu124 is left out, as it conflicts with extra cpu",)


def test_a_lock_that_lost_its_end_is_not_complete():
    freeze = parse_freeze((SAMPLES / "uv-lock.toml").read_text().rpartition("[[package]]")[0], SAMPLES)
    assert not freeze.complete
    assert freeze.not_understood == ("six is needed, but the lock has no entry for it",)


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
    [('# lock\n[[package]]\nname = "a\n', "line 3"), ('[[packages]]\nname = "a"\nversion = 2.10\n', "shape")],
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
