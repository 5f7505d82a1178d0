"""A missing Python is fetched by uv, under uv's own settings, from a mirror on loopback."""

import os

import pytest

from orchestrator.catalog import interpreters
from orchestrator.system import uv
from orchestrator.system.watch import Watch
from tests.rigs import pythons
from tests.rigs.matrices import by_cell, run_scripts


@pytest.fixture
def mirror(firstbad, index, tmp_path, monkeypatch):
    """A machine without Python 3.9, and a mirror that has it."""
    with pythons.Mirror(pythons.installed("3.9")) as server:
        monkeypatch.setattr(interpreters, "search_folders", lambda: [str(tmp_path)])
        monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "pythons"))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.slow
def test_a_cell_gets_its_python_once_through_the_mirror_in_uvs_file(
    firstbad, index, mirror, tmp_path, monkeypatch
):
    firstbad.write(
        "../config/uv/uv.toml", f'python-install-mirror = "{os.environ["UV_PYTHON_INSTALL_MIRROR"]}"'
    )
    # If uv did not read the file, the download would go to this closed port, and not to the internet.
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    for name in ("UV_PYTHON_INSTALL_MIRROR", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    index.add("lib", "1")
    script = (
        f"import lib, sys\nassert sys.version_info[:2] == (3, 9) and {str(tmp_path)!r} in sys.base_prefix"
    )

    # Only `requires-python` says which Python this case needs.
    firstbad.write("old.py", f'# /// script\n# requires-python = "<3.10"\n# ///\n{script}')
    firstbad.write("old.toml", 'cases = ["old.py"]\nwith = ["lib"]')
    assert by_cell(firstbad.json("run old.toml")) == {"old": "pass"}
    done = run_scripts(firstbad, {"a": script, "b": script}, 'with = ["lib"]\n[axes]\npython = ["3.9"]')

    assert by_cell(done) == {"a 3.9": "pass", "b 3.9": "pass"}
    assert mirror.downloads == 1


@pytest.mark.slow
def test_the_users_uv_fetches_a_python_if_the_project_rules_ours_out(firstbad, mirror, tmp_path, monkeypatch):
    firstbad.write("uv.toml", 'required-version = "0.0.1"')
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo uv 0.0.1 || exec {uv.binary()} --no-config "$@"'
    (theirs := firstbad.write("../bin/uv", script)).chmod(0o755)
    monkeypatch.setenv("PATH", f"{theirs.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("UV_NO_CONFIG")
    assert interpreters.fetch("3.9", tmp_path / "uv", Watch()).minor == "3.9"


@pytest.mark.parametrize(
    ("variables", "file"),
    [
        ({"UV_PYTHON_DOWNLOADS": "never"}, ""),
        ({}, 'python-downloads = "manual"'),
        ({}, 'python-preference = "only-system"'),
        ({"UV_OFFLINE": "1"}, ""),
    ],
)
def test_nothing_is_fetched_where_uv_is_told_not_to(firstbad, mirror, monkeypatch, variables, file):
    for name in ("UV_PYTHON_DOWNLOADS", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    firstbad.write("uv.toml", file)

    error = run_scripts(firstbad, {"a": ""}, '[axes]\npython = ["3.9"]', code=2)["error"]

    assert "Python 3.9 is not installed" in error and "uv python install 3.9" in error
    assert mirror.downloads == 0 and not interpreters.may_download()


def test_a_failed_download_names_the_mirror_but_not_its_password(firstbad, mirror, monkeypatch):
    address = os.environ["UV_PYTHON_INSTALL_MIRROR"].replace("//", "//me:hunter2@")
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", f"{address}/empty")

    error = run_scripts(firstbad, {"a": ""}, '[axes]\npython = ["3.9"]', code=2)["error"]

    assert "404" in error and "UV_PYTHON_INSTALL_MIRROR" in error and "hunter2" not in error
