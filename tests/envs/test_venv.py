"""Nothing leaks between probes, though their environments share files."""

import shutil
import subprocess
import sys

import pytest

from tests.rigs import wheels
from tests.rigs.matrices import by_cell, run_scripts, shown

VANDAL = "import lib\nopen(lib.__file__, 'a').write('\\nraise KeyError(\"edited\")')"


def test_an_environment_holds_exactly_its_lock_and_only_the_stated_variables(firstbad, lib, monkeypatch):
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "PYTHONDONTWRITEBYTECODE", "MY_SETTING"):
        monkeypatch.setenv(name, "/leak")
    monkeypatch.setenv("HF_HUB_CACHE", "/models")
    script = """
import importlib.metadata, os, site
assert [one.name for one in importlib.metadata.distributions()] == ["lib"]
assert "/leak" not in os.environ.values() and not site.ENABLE_USER_SITE
assert os.environ["HF_HUB_CACHE"] == "/models"
for folder in (".", os.environ["HOME"], os.environ["TMPDIR"]):
    os.mkdir(f"{folder}/left-behind")
print(os.environ["TORCH_EXTENSIONS_DIR"])
"""
    done = run_scripts(firstbad, {"a": script}, "[axes]\nlib = [1.0, 1.1]", "--jobs 1", code=0)
    assert shown(firstbad, done, 0)["log"] != shown(firstbad, done, 1)["log"]


def test_an_edit_to_an_installed_file_reaches_no_other_probe(firstbad, lib, index):
    index.add("other", "1.0")
    index.add("other", "2.0")
    cases = {"vandal": VANDAL, "litter": "import lib; open(lib.__path__[0] + '/new.py', 'x')"}
    cases["victim"] = "import lib, os\nassert not os.path.exists(lib.__path__[0] + '/new.py')"
    done = run_scripts(firstbad, cases, "with = ['lib==1.0']\n[axes]\nother = 'all'", "--jobs 1", code=0)
    assert set(by_cell(done).values()) == {"pass"}
    assert "edited installed files" in done.err


def test_an_edit_between_commands_is_noticed_too(firstbad, lib, tmp_path):
    run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0", code=0)
    (installed,) = tmp_path.glob("cache/envs/*/venv/lib/*/site-packages/lib/__init__.py")
    with installed.open("a") as file:
        file.write("raise KeyError")
    assert by_cell(firstbad.json("run matrix.toml --rerun")) == {"1.0": "pass"}


def test_an_edit_to_a_download_is_noticed_before_anything_runs_on_it(firstbad, lib, tmp_path):
    run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0", code=0)
    firstbad("cache clear --envs")
    (installed,) = tmp_path.glob("cache/wheels/*/files/lib/*/site-packages/lib/__init__.py")
    with installed.open("a") as file:
        file.write("raise KeyError")
    done = firstbad.json("run matrix.toml --rerun")
    assert by_cell(done) == {"1.0": "pass"} and "edited installed files" not in done.err


def test_an_edit_in_a_cache_that_was_restored_from_a_copy_is_an_edit_too(
    firstbad, lib, tmp_path, monkeypatch
):
    run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0", code=0)
    firstbad("cache clear --envs")
    monkeypatch.setenv(
        "FIRSTBAD_CACHE", str(shutil.copytree(tmp_path / "cache", tmp_path / "restored", symlinks=True))
    )
    done = run_scripts(firstbad, {"a": VANDAL}, "[axes]\nlib = 1.0", code=0)
    assert "edited installed files" in done.err


def test_a_wheel_that_is_not_the_version_it_claims_is_never_measured(firstbad, index):
    index.add("lib", "1.0", files={"lib-0.9.dist-info/METADATA": wheels.core_metadata("lib", "0.9")})
    done = run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0", code=4)
    assert by_cell(done)["1.0"] in ("error", "uninstallable")


@pytest.mark.slow
def test_shared_bytecode_gives_the_verdicts_of_fresh_environments(firstbad, index, tmp_path):
    # Sources of one length and one time stamp, which is all that a .pyc file is checked against.
    for minor in range(3):
        index.add("lib", f"1.{minor}", f"import heavy\nassert {minor} != 1", requires=["heavy"])
    index.add("heavy", "1.0")
    script = "import os, heavy\nprint(os.stat(heavy.__cached__).st_ino)\nimport lib"
    first = run_scripts(firstbad, {"a": script}, "[axes]\nlib = 'all'", "--jobs 1")
    firstbad("cache clear --envs")
    index.requests.clear()
    second = firstbad.json("run matrix.toml --rerun", code=1)

    assert index.downloads == []
    assert len({shown(firstbad, second, n)["log"].split()[0] for n in range(3)}) == 1
    uv = [sys.executable, "-m", "uv", "run", "-q", "--no-project", f"--cache-dir={tmp_path}/uv"]
    fresh = {
        version: "fail"
        if subprocess.call([*uv, f"--with=lib=={version}", "python", "-c", "import lib"])
        else "pass"
        for version in ("1.0", "1.1", "1.2")
    }
    assert by_cell(first) == by_cell(second) == fresh == {"1.0": "pass", "1.1": "fail", "1.2": "pass"}


def test_the_users_own_uv_cache_is_shared_and_never_edited_or_pruned(
    firstbad, lib, index, tmp_path, monkeypatch
):
    monkeypatch.setenv("FIRSTBAD_UV_CACHE", str(tmp_path / "theirs"))
    run_scripts(firstbad, {"a": VANDAL}, "[axes]\nlib = 1.0", code=0)
    firstbad("cache clear")
    assert by_cell(run_scripts(firstbad, {"a": "import lib"}, "[axes]\nlib = 1.0")) == {"1.0": "pass"}
    assert index.downloads == ["lib-1.0-py3-none-any.whl"]


def test_wheels_that_are_installed_together_each_keep_their_own_copy_of_a_shared_path(firstbad, index):
    for name in ("one", "two"):
        index.add(name, "1.0", files={"shared.py": f"OWNER = {name!r}"})
    index.add("three", "1.0", "def main(): pass", scripts={"three": "three:main"})
    run_scripts(firstbad, {"a": "import shared"}, "with = ['one', 'two']\n[axes]\nthree = [1.0]", code=0)
    for name in ("one", "two"):
        script = (
            f"import shared, subprocess\nassert shared.OWNER == {name!r}\nsubprocess.run('three', check=True)"
        )
        run_scripts(firstbad, {"a": script}, f"with = [{name!r}]\n[axes]\nthree = [1.0]", code=0)
    assert index.downloads.count("three-1.0-py3-none-any.whl") == 1
