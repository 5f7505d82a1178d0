import json
import platform
import venv

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes.reading import read_freeze


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(site, name, version, origin=None, **files):
    info = site / f"{name}-{version}.dist-info"
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\nVersion: 0\n")
    if origin:
        write(info / "direct_url.json", json.dumps(origin))
    for file, text in files.items():
        write(info / file, text)


@pytest.fixture
def folder(tmp_path):
    venv.create(tmp_path / "my env", symlinks=True)
    return tmp_path / "my env"


@pytest.fixture
def site(folder):
    return next(folder.glob("lib/*/site-packages"))


def test_a_venv_is_read_from_its_metadata(folder, site):
    git = {"url": "https://example.org/lib", "vcs_info": {"vcs": "git", "commit_id": "0a1b"}}
    install(site, "PyYAML", "6.0.1")
    install(site, "torch", "2.10.0", WHEEL="Build: 3\nTag: cp311-cp311-manylinux_2_28_x86_64\n")
    install(site, "lib", "1.0", git)
    install(site, "app", "0.1", {"url": "file:///src/app", "dir_info": {"editable": True}})
    install(site, "tool", "0.2", {"url": "file:///src/tool", "dir_info": {}})
    write(site / "old-1.0.egg-info", "Name: old\nVersion: 1.0\n")
    write(site / "legacy.egg-link", "/src/legacy\n.")
    write(site / "torch/version.py", "raise SystemExit\ncuda: Optional[str] = '12.8'\nhip = None\n")
    before = {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}

    freeze = read_freeze(folder)

    assert freeze.pins == {"old": "1.0", "pyyaml": "6.0.1", "torch": "2.10.0"}
    assert freeze.loose == ("lib @ git+https://example.org/lib@0a1b",)
    assert freeze.wheels == {"torch": "torch-2.10.0-3-cp311-cp311-manylinux_2_28_x86_64.whl"}
    assert freeze.unavailable == {
        "app": "an editable install of file:///src/app",
        "legacy": "an editable install of /src/legacy",
        "tool": "installed from file:///src/tool",
    }
    assert (freeze.python, freeze.cuda, freeze.complete) == (platform.python_version(), "cu128", True)
    assert freeze.interpreter == folder / "bin/python"
    assert read_freeze(folder / "bin/python") == freeze
    assert {path: path.lstat().st_mtime_ns for path in folder.rglob("*")} == before


def test_leftovers_of_broken_installs_are_reported(folder, site):
    install(site, "numpy", "1.26.4")
    install(site, "numpy", "2.0.0")
    (site / "six-1.0.dist-info").mkdir()
    freeze = read_freeze(folder)
    assert freeze.unavailable == {"numpy": "both 1.26.4 and 2.0.0 are installed"}
    assert (freeze.pins, freeze.not_understood) == ({}, ("six-1.0.dist-info is damaged",))


def test_a_venv_that_sees_the_system_has_its_packages_behind_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("site.USER_BASE", str(tmp_path / "user"))
    settings = f"home = {tmp_path}/base/bin\ninclude-system-site-packages = true\nversion = 3.11.2\n"
    write(tmp_path / "env/pyvenv.cfg", settings)
    for place, version, names in [
        ("env/lib/python3.11/site-packages", "1", "a"),
        ("user/lib/python3.11/site-packages", "2", "a b"),
        ("base/local/lib/python3.11/dist-packages", "3", "b c"),
        ("base/lib/python3/dist-packages", "4", "c six python-apt"),
        ("base/lib/python3.11/site-packages", "5", "a d"),
        ("base/lib/python3.9/site-packages", "6", "stale"),
    ]:
        for name in names.split():
            install(tmp_path / place, name, version)
    moved = read_freeze(tmp_path / "env")
    assert (moved.pins, moved.complete) == ({"a": "1"}, False)

    (tmp_path / "base/bin").mkdir()
    freeze = read_freeze(tmp_path / "env")
    assert freeze.pins == {"a": "1", "b": "2", "c": "3", "six": "4", "d": "5"}
    assert (freeze.doubtful, freeze.complete) == ({"python-apt": "4"}, True)


def test_a_conda_environment_gives_its_variables_and_what_conda_built(tmp_path):
    write(tmp_path / "conda-meta/python-3.11.9-h955ad1f_0.json", "{}")
    write(tmp_path / "conda-meta/state", json.dumps({"env_vars": {"A": "1", "B": "***unset***"}}))
    built = {"url": "file:///croot/six/work", "dir_info": {}}
    install(tmp_path / "lib/python3.11/site-packages", "six", "1.17.0", built, INSTALLER="conda")
    install(tmp_path / "lib/python3.9/site-packages", "stale", "1.0")
    freeze = read_freeze(tmp_path)
    assert (freeze.format, freeze.python) == ("conda environment", "3.11.9")
    assert (freeze.pins, freeze.variables) == ({"six": "1.17.0"}, {"A": "1"})


def test_a_project_folder_points_to_its_venv(tmp_path):
    (tmp_path / ".venv").mkdir()
    with pytest.raises(BadInput, match=r"not a venv.*Did you mean .*\.venv"):
        read_freeze(tmp_path)
