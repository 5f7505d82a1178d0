"""`firstbad upgrade`, with real uv and real lock files. The search itself is tested in made-up worlds."""

import os
import signal
import subprocess
import sys

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.system import uv
from orchestrator.system.user_files import UserFiles
from tests.rigs import pythons
from tests.rigs.projects import (
    FINE,
    broken,
    locked_versions,
    publish,
    pyproject,
    suite_of,
    uv_in,
    write_package,
)

UNITTEST = "-- python -m unittest"


@pytest.fixture
def locked(firstbad, index):
    """A project that is locked at `a` 1.0 and `b` 1.0."""
    for name in "ab":
        publish(index, name, FINE)
    firstbad.write("pyproject.toml", pyproject(["a", "b"]))
    firstbad.write("test_app.py", suite_of("a", "b"))
    uv_in(firstbad.folder, "lock")
    return firstbad.folder / "uv.lock"


def held(done):
    return {one["name"]: (one["to"], one["first_bad"]) for one in done["held_back"]}


@pytest.mark.slow
def test_the_extra_that_is_asked_for_runs_even_if_the_project_wants_another_uv(firstbad, index, monkeypatch):
    publish(index, "a", "", "", "NEW = 1")
    settings = 'optional-dependencies = { x = ["a<1.1"], y = ["a>=1.2"] }\n[tool.uv]\n'
    text = pyproject([], f'{settings}conflicts = [[{{ extra = "x" }}, {{ extra = "y" }}]]')
    firstbad.write("pyproject.toml", text)
    uv_in(firstbad.folder, "lock")
    firstbad.write("pyproject.toml", f'{text}required-version = "<0.1"')
    monkeypatch.delenv("UV_NO_CONFIG")
    publish(index, "a", "NEW = 1", first=3)
    firstbad("upgrade --write --extra y -- python -c", ["from a import NEW"])
    assert locked_versions(firstbad.folder) == {"a": "1.0 1.3"}


def test_with_nothing_broken_it_takes_two_probes_and_only_write_writes(firstbad, index, locked):
    publish(index, "a", FINE, {"requires": ["new"]}, first=1)
    publish(index, "new", FINE)
    before = locked.read_bytes()
    done = firstbad.json("upgrade", UNITTEST)
    assert done["upgraded"] == [
        {"name": "a", "from": "1.0", "to": "1.2"},
        {"name": "new", "from": None, "to": "1.0"},
    ]
    assert (len(done.fresh), done["written"], locked.read_bytes()) == (2, [], before)
    done = firstbad.json("upgrade --write", UNITTEST)
    assert (len(done.fresh), done["written"]) == (1, [str(locked)])
    assert locked_versions(firstbad.folder) == {"a": "1.2", "b": "1.0", "new": "1.0"}
    uv_in(firstbad.folder, "lock", "--check")


@pytest.mark.soak
def test_a_workspace_is_upgraded_past_a_window_and_what_was_not_run_stays(firstbad, index):
    for name in ("a", "b", "core", "sphinx"):
        publish(index, name, {"requires": ["core==1.0"]} if name == "a" else FINE)
    index.add("common", "9.0", "raise ImportError('a stranger')")
    settings = (
        '[dependency-groups]\ndev = ["b"]\ndocs = ["sphinx"]\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
    )
    firstbad.write(
        "pyproject.toml", pyproject(["common"], settings + "[tool.uv.sources]\ncommon = {workspace = true}")
    )
    write_package(firstbad, "libs/common", "common", ["a"], code="from a import work")
    firstbad.write("test_app.py", suite_of("common", "b"))
    uv_in(firstbad.folder, "lock")
    sources = [FINE, broken(), broken(), broken(), FINE, broken()]
    publish(
        index,
        "a",
        *({"code": code, "requires": [f"core==1.{n}"]} for n, code in enumerate(sources, 1)),
        first=1,
    )
    publish(index, "core", *[FINE] * 6, first=1)
    for name in ("b", "sphinx"):
        publish(index, name, FINE, first=1)

    done = firstbad.json("upgrade --write", UNITTEST)
    assert held(done) == {"a": ("1.5", "1.6"), "core": ("1.5", None)}
    assert done["held_back"][0]["tests"] == ["test_app.Test.test_common"]
    assert done["held_back"][0]["error"] == "ValueError: the bug"
    assert locked_versions(firstbad.folder) == {"a": "1.5", "core": "1.5", "b": "1.1", "sphinx": "1.0"}
    assert "sphinx" in done.note("not_installed")
    uv_in(firstbad.folder, "run", "--locked", "--no-editable", "python", "-m", "unittest")


@pytest.mark.slow
def test_of_a_pair_that_breaks_only_together_one_is_held_back(firstbad, index, locked):
    publish(index, "a", "import b\ndef work():\n    assert not hasattr(b, 'NEW'), 'a | b'\n", first=1)
    publish(index, "b", FINE + "NEW = 1\n", first=1)
    body = firstbad("upgrade --write --markdown", UNITTEST).out
    versions = locked_versions(firstbad.folder)
    assert sorted(versions.values()) == ["1.0", "1.1"]
    kept, moved = sorted(versions, key=versions.get)
    assert body.startswith(f"## 1 package upgraded, with {kept} held back.")
    assert f"together with the new {moved}. | `AssertionError: a \\| b` |" in body


@pytest.mark.soak
@pytest.mark.parametrize("when", ["resolving", "installing"])
def test_a_release_that_does_not_build_is_held_back(firstbad, index, locked, when):
    # uv trusts a source's own metadata from version 2.2 of the format on, and builds it to read an older one.
    metadata = f"Metadata-Version: {'2.1' if when == 'resolving' else '2.2'}\nName: a\nVersion: 1.2\n"
    unbuildable = {
        "source": True,
        "before_build": "raise OSError('no compiler')",
        "files": {"PKG-INFO": metadata},
    }
    publish(index, "a", FINE, unbuildable, first=1)
    done = firstbad.json("upgrade --write", UNITTEST)
    assert held(done) == {"a": ("1.1", "1.2")} and done["held_back"][0]["error"] == "OSError: no compiler"
    assert locked_versions(firstbad.folder)["a"] == "1.1"


@pytest.mark.slow
def test_another_python_keeps_the_version_that_it_had(firstbad, index):
    older = f"3.{sys.version_info.minor - 1}"
    publish(index, "a", FINE)
    firstbad.write("pyproject.toml", pyproject(["a"]).replace("3.11", older))
    uv_in(firstbad.folder, "lock")
    publish(index, "a", FINE, {"python": f">=3.{sys.version_info.minor}"}, first=1)
    firstbad("upgrade --write -- python -c", ["import a"])
    assert locked_versions(firstbad.folder) == {"a": "1.0 1.2"}


@pytest.mark.soak
def test_the_set_is_checked_on_the_python_of_the_projects_venv(firstbad, index):
    python = pythons.installed("3.10")
    publish(index, "a", FINE)
    firstbad.write("pyproject.toml", pyproject(["a"]).replace("3.11", "3.10"))
    uv_in(firstbad.folder, "lock")
    uv_in(firstbad.folder, "venv", f"--python={python.path}")
    publish(index, "a", FINE, first=1)
    assert firstbad.json("upgrade -- python -c", ["import a"])["python"].startswith("3.10.")

    firstbad.write("pyproject.toml", pyproject(["a"]))
    uv_in(firstbad.folder, "lock")
    assert not firstbad.json("upgrade -- python -c", ["import a"])["python"].startswith("3.10.")


@pytest.mark.slow
def test_requirements_files_keep_their_comments_and_get_new_hashes(firstbad, index):
    for name in ("a", "b"):
        publish(index, name, FINE)
    firstbad.write("requirements.in", "a<1.3")
    compiled = ["compile", "requirements.in", "--generate-hashes", "-o", "requirements.txt", "--no-cache"]
    subprocess.run([uv.binary(), "pip", *compiled], check=True, capture_output=True)
    dev = firstbad.write("requirements-dev.txt", "-r requirements.txt\nb==1.0  # for tests\n")
    firstbad.write("test_app.py", suite_of("a", "b"))
    publish(index, "a", FINE, {"requires": ["new"]}, FINE, first=1)
    publish(index, "b", FINE, broken(), first=1)
    publish(index, "new", FINE)

    done = firstbad.json("upgrade --write", UNITTEST)
    assert held(done) == {"b": ("1.1", "1.2")} and len(done["written"]) == 2
    assert dev.read_text() == "-r requirements.txt\nb==1.1  # for tests\n"
    text = (firstbad.folder / "requirements.txt").read_text()
    assert "a==1.2 \\\n" in text and "new==1.0 \\\n" in text and "# via -r requirements.in" in text
    install = ["install", "--require-hashes", "-r", "requirements.txt", "--target=site", "--no-cache"]
    subprocess.run(
        [uv.binary(), "pip", *install, f"--python={sys.executable}"], check=True, capture_output=True
    )


def test_another_tools_lock_is_left_alone_and_the_constraints_are_printed(firstbad, index):
    publish(index, "a", FINE, FINE)
    firstbad.write("pyproject.toml", '[tool.poetry]\npackage-mode = false\ndependencies = {a = "^1.0"}')
    text = '[[package]]\nname = "a"\nversion = "1.0"\ngroups = ["main"]\n[metadata]\npython-versions = "*"\n'
    lock = firstbad.write("poetry.lock", text)
    done = firstbad("upgrade --write -- python -c", ["import a"])
    assert done.out.endswith("\na==1.1\n") and "Nothing was written" in done.err and lock.read_text() == text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({"pyproject.toml": pyproject(["a"])}, "", "Run `uv lock` first"),
        ({"pyproject.toml": pyproject(["a>1", "b"])}, "", "Run `uv lock` first"),
        ({"test_app.py": suite_of("a", "missing")}, "", "fails before any upgrade"),
        ({}, "--group tests", "no dependency group called tests"),
        ({}, "--extra gpu", "no extra called gpu"),
        ({"uv.lock": None}, "", "Make one with `uv lock`"),
        ({"uv.lock": None, "pyproject.toml": None}, "", "There is no project"),
    ],
)
def test_bad_input_says_what_to_do_and_writes_nothing(firstbad, index, locked, change, options, said):
    publish(index, "a", FINE, first=1)
    for name, text in change.items():
        firstbad.write(name, text) if text else (firstbad.folder / name).unlink()
    before = {path: path.read_bytes() for path in firstbad.folder.glob("*.*") if path.is_file()}
    assert said in firstbad("upgrade --write", options, UNITTEST, code=2).err
    assert {path: path.read_bytes() for path in firstbad.folder.glob("*.*") if path.is_file()} == before


@pytest.mark.slow
def test_a_lock_that_changes_while_the_tests_run_is_not_overwritten(firstbad, index, locked):
    publish(index, "a", FINE, first=1)
    firstbad.write("check.py", f"open({str(locked)!r}, 'a').write('# mine\\n')")
    assert "changed while the tests ran" in firstbad("upgrade --write -- python check.py", code=2).err
    assert locked_versions(firstbad.folder)["a"] == "1.0" and locked.read_text().endswith("# mine\n")


@pytest.mark.slow
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_kill_during_the_write_leaves_the_old_lock_and_the_next_run_finishes(firstbad, index, locked, step):
    publish(index, "a", FINE, first=1)
    before = locked.read_bytes()
    dying = f"""
import os, sys
from orchestrator.cli.main import main
real = os.{step}
def die(*arguments, **options):
    if os.path.exists('.uv.lock.firstbad'):
        os.kill(os.getpid(), 9)
    return real(*arguments, **options)
os.{step} = die
main()
"""
    words = ["upgrade", "--write", *UNITTEST.split()]
    assert (
        subprocess.run([sys.executable, "-c", dying, *words], capture_output=True).returncode
        == -signal.SIGKILL
    )
    assert locked.read_bytes() == before
    firstbad(words)
    assert locked_versions(firstbad.folder)["a"] == "1.1" and not list(firstbad.folder.glob(".uv.lock*"))


def test_if_the_second_file_cannot_be_replaced_the_first_is_put_back(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    for path in (first, second):
        path.write_text("old")
    first.chmod(0o640)
    files, real = UserFiles([first, second]), os.replace

    def replace(source, target):
        if target == second:
            raise OSError("the disk is gone")
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk"):
        patch.setattr(os, "replace", replace)
        files.write({first: b"new", second: b"new"})
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["old", "old"]
    assert files.write({first: b"new", second: b"old"}) == [first] and first.stat().st_mode & 0o777 == 0o640
    with pytest.raises(BadInput, match="changed"):
        files.write({second: b"new"})
