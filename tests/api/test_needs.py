"""The side that should pass gets what it lacks, from the lists that the project keeps."""

import platform
import re
import sys

import pytest

from orchestrator.api.asking import in_project, opened
from orchestrator.api.blame import blame_request, read_sides
from orchestrator.catalog import interpreters
from orchestrator.model.cell import Cell
from orchestrator.model.events import Note
from orchestrator.model.requirement import name_of
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import command_case
from orchestrator.spec.own_project import OwnProject
from tests.rigs import pythons, wheels
from tests.rigs.projects import FINE, broken, publish, pyproject, suite_of, uv_in

UNITTEST = "python -m unittest"
SETUP = """from setuptools import setup
EXTRAS = {}
EXTRAS["docs"] = ["on-no-index"]
EXTRAS["tests"] = ["helper; python_version > '3'"]
setup(name="app", version="1.0", py_modules=[], install_requires=["lib>=1.0"],
      extras_require=EXTRAS, tests_require=["other"])
"""


@pytest.fixture
def packages(firstbad, index):
    publish(index, "lib", FINE, {"code": broken(), "uploaded": "2022-01-01"})
    publish(index, "helper", FINE)
    publish(index, "other", FINE)
    firstbad.write(".python-version", platform.python_version())
    firstbad.write("test_it.py", "import helper\n" + suite_of("lib"))


def settled(firstbad, files, command=UNITTEST):
    """The names that a blame's probes would be given, and what it says on the way."""
    for name, text in files.items():
        firstbad.write(name, text)
    case, events = command_case(command), []
    request = in_project(
        blame_request(case, read_sides("2021-01-01", "today", case.root), {}, False), always=True
    )
    with opened(request, Settings(listener=events.append)) as (_, question):
        names = {name_of(line) for line in question.ends[0].case.requirements}
    return names, "\n".join(event.text for event in events if isinstance(event, Note))


def test_the_list_is_found_by_what_its_packages_hold_and_not_by_their_names(firstbad, index, packages):
    index.add("unlike", "1.0", files={"yaml/__init__.py": ""})
    index.add("yaml", "1.0", "raise SystemExit('a stranger')")
    index.add("bundle", "1.0", requires=["helper"])
    extras = '[project.optional-dependencies]\na = ["other"]\nb = ["unlike"]\nc = ["bundle"]'
    files = {"pyproject.toml": pyproject(["lib"], extras), "test_more.py": "import yaml"}
    names, said = settled(firstbad, files)
    assert names == {"lib", "unlike", "bundle"}
    assert "probes get: its dependencies; the extras c and b." in said


def test_a_list_that_cannot_be_installed_gives_only_what_is_lacking(firstbad, packages):
    extras = '[project.optional-dependencies]\ntest = ["on-no-index", "helper", "other"]'
    names, said = settled(firstbad, {"pyproject.toml": pyproject(["lib"], extras)})
    assert names == {"lib", "helper"} and "helper from the extra test" in said


def test_a_guessed_list_does_not_hide_the_culprit_with_its_pins(firstbad, packages):
    firstbad.write("pyproject.toml", pyproject(["lib"]))
    firstbad.write("docs/requirements.txt", "helper==1.0\nlib==1.0")
    done = firstbad.json(f"blame --good 2021-01-01 -- {UNITTEST}")
    assert done["first_bad"] == "1.1" and "holds back lib, so" in done.err


def test_the_build_backend_gets_the_projects_settings_for_builds(firstbad, packages):
    check = "import os, other\nassert (os.environ['KEY'], SETTINGS) == ('1', {'fast': 'yes'})"
    files = wheels.project("app", "1.0", requires=["lib>=1.0"], before_build=check)
    files["pyproject.toml"] += """[project]
    name = "app"
    dynamic = ["version", "dependencies"]
    [tool.uv]
    extra-build-dependencies.app = ["other"]
    extra-build-variables.app.KEY = "1"
    config-settings.fast = "yes"
    """
    for name, text in files.items():
        firstbad.write(name, text)
    case = command_case(UNITTEST)
    with open_runner(Settings(), [case]) as runner:
        table = runner.project_table(case.root, Cell(OwnProject(case).case, {}))
    assert table["dependencies"] == ["lib>=1.0"]


def test_a_line_that_cannot_be_installed_is_left_out_and_own_modules_are_found(firstbad, packages):
    files = {"requirements.txt": "lib\nhelper\non-no-index", "src/app.py": "", "test_more.py": "import app"}
    for name, text in files.items():
        firstbad.write(name, text)
    done = firstbad.json(f"blame --good 2021-01-01 -- {UNITTEST}")
    assert (done["first_bad"], done["already_failing"]) == ("1.1", [])
    assert "They go without on-no-index." in done.err


def test_the_users_own_environment_names_a_package_only_if_the_index_has_that_release(
    firstbad, index, packages
):
    uv_in(".", "venv", f"--python={sys.executable}", ".venv")
    uv_in(".", "pip", "install", "--python=.venv", "helper", "other")
    site = f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    firstbad.write(f"{site}/private-9.dist-info/METADATA", "Name: private\nVersion: 9\n")
    firstbad.write(f"{site}/private-9.dist-info/RECORD", "private/__init__.py,,\n")
    index.add("private", "1.0")
    names, _ = settled(firstbad, {"requirements.txt": "lib", "test_more.py": "import private"})
    assert names == {"lib", "helper"}


def test_a_name_is_never_guessed_from_an_import_and_the_hint_works(firstbad, packages):
    firstbad.write("pyproject.toml", pyproject(["lib"]))
    done = firstbad.json(f"blame --good 2021-01-01 -- {UNITTEST}", code=3)
    assert done["result"] == "inconclusive" and "add_package" in done["note_codes"]
    assert firstbad.json(f"blame --good 2021-01-01 --with helper -- {UNITTEST}")["first_bad"] == "1.1"


@pytest.mark.slow
def test_a_plugin_of_pytest_is_added_and_one_that_stops_pytest_is_not(firstbad, index, packages):
    index.add_installed("pytest")
    for name, code in {"nice": "import pytest\n@pytest.fixture\ndef gift(): pass", "nasty": "1 / 0"}.items():
        entry = {f"pytest_{name}-1.0.dist-info/entry_points.txt": f"[pytest11]\n{name} = pytest_{name}\n"}
        index.add(f"pytest-{name}", "1.0", code, files=entry)
    files = {
        "requirements.txt": "lib\nhelper",
        "requirements-test.txt": "pytest\npytest-nasty",
        "requirements-dev.txt": "pytest-nice",
        "test_more.py": "def test_it(gift): pass",
    }
    names, _ = settled(firstbad, files, "pytest")
    assert names == {"lib", "helper", "pytest", "pytest-nice"}


@pytest.mark.slow
def test_the_build_backend_tells_what_a_setup_py_declares(firstbad, index, packages):
    index.add_installed("setuptools")
    firstbad.write("setup.py", SETUP)
    firstbad.write("test_more.py", "import other")
    done = firstbad.json(f"bounds -- {UNITTEST}", code=1)
    assert [(bound["name"], bound["holds"]) for bound in done["bounds"]] == [("lib", False)]
    assert "the project itself; the extra tests; tests_require." in done.err


@pytest.mark.slow
def test_a_project_with_no_build_system_is_installed_if_it_asks_for_its_version(firstbad, index, packages):
    index.add_installed("setuptools")
    files = {
        "pyproject.toml": pyproject(["lib", "helper"], "[tool.setuptools]\npy-modules = []"),
        "test_more.py": "import importlib.metadata\nimportlib.metadata.version('app')",
    }
    assert "probes get: the project itself." in settled(firstbad, files)[1]


@pytest.mark.slow
def test_a_project_that_never_builds_runs_from_its_folder(firstbad, packages):
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    files = {
        "pyproject.toml": backend,
        "setup.cfg": "",
        "backend.py": "1 / 0",
        "requirements.txt": "lib\nhelper",
    }
    names, said = settled(firstbad, files)
    assert names == {"lib", "helper"} and "go without the project itself" in said


def test_a_good_date_that_is_too_late_is_taken_back(firstbad, packages):
    firstbad.write("requirements.txt", "lib\nhelper")
    done = firstbad.json(f"blame --good 2022-05-01 -- {UNITTEST}")
    assert done["first_bad"] == "1.1" and "earlier_date" in done["note_codes"]


@pytest.mark.slow
def test_a_release_that_only_a_newer_python_gets_is_found(firstbad, index):
    if not any(found.minor == "3.10" for found in interpreters.installed(firstbad.folder / "uv")):
        pytest.skip("Python 3.10 is not installed")
    publish(index, "lib", FINE, FINE, {"code": broken(), "uploaded": "2023-01-01", "python": ">=3.11"})
    firstbad.write("requirements.txt", "lib")
    firstbad.write("test_it.py", suite_of("lib"))
    done = firstbad.json(f"blame --good 2022-06-01 --bad 2023-06-01 -- {UNITTEST}")
    assert ("lib", "1.2") in [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]]
    assert "later_python" in done["note_codes"]


@pytest.mark.slow
def test_releases_that_need_a_newer_companion_are_judged_beside_that_of_the_bad_side(firstbad, index):
    needy = "from other import new\n" + FINE
    publish(index, "lib", FINE, needy, needy, broken())
    publish(index, "other", FINE, "new = 1")
    firstbad.write("repro.py", "import lib\nlib.work()")
    firstbad.write("good.txt", "lib==1.0\nother==1.0")
    firstbad.write("bad.txt", "lib==1.3\nother==1.1")
    done = firstbad.json("blame repro.py --good good.txt --bad bad.txt")
    assert (done["result"], done["first_bad"]) == ("found", "1.3")


@pytest.mark.slow
def test_going_back_to_a_python_does_not_list_the_wheels_that_come_with_it(firstbad, index):
    pythons.installed("3.10")
    for tag in ("py310-none-any", "py311-none-any"):
        index.add("compiled", "1.0", tag=tag)
    firstbad.write("repro.py", "import compiled\nfrom asyncio import coroutine\n")
    for side, python in [("good", "3.10"), ("bad", "3.11")]:
        firstbad.write(f"{side}.txt", f"Python {python}\ncompiled==1.0\n")

    done = firstbad.json("blame repro.py --good good.txt --bad bad.txt")

    assert done["culprit"] == "python"
    (way_out,) = done["ways_out"]
    assert re.fullmatch(r"use Python 3\.10\.\d+", way_out)
