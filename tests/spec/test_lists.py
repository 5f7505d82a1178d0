"""Every list of packages that a project keeps is found, with the likeliest for tests first."""

import pytest

from orchestrator.questions.core.lacks import Lack, lacks_in
from orchestrator.spec import declared
from orchestrator.spec.lists import Rank
from orchestrator.spec.uv_settings import read_uv_settings
from tests.spec.test_own_project import APP, EXTRAS, PACKAGE, own

TOX = """[base]
deps = helper>=1  # why
[testenv]
extras = gpu, gone
deps =
    {[base]deps}
    -r{toxinidir}/more.txt
    --pre
    {env:WHICH}
    old,py{38,39}: django<3
[testenv:lint]
deps = ruff
"""
CI = """steps:
  - run: python -m pip install -U "helper>=1" -r other.txt -e . ${{ matrix.pin }} && pytest
  - run: pip install --index-url https://example.org/simple private
"""


@pytest.mark.parametrize(
    ("files", "found"),
    [
        (
            {
                "tox.ini": TOX,
                "more.txt": "more",
                "pyproject.toml": PACKAGE + EXTRAS.replace("test =", "qa ="),
            },
            [
                (Rank.RUNNER, ["more", "helper>=1", "torch"]),
                (Rank.OTHER, ["pytest"]),
                (Rank.OTHER, ["torch"]),
                (Rank.OTHER, ["ruff"]),
                (Rank.LOOSE, ["django"]),
            ],
        ),
        ({"tox.toml": 'env_run_base.deps = ["helper"]'}, [(Rank.RUNNER, ["helper"])]),
        ({"setup.cfg": "[testenv]\ndeps = helper"}, [(Rank.RUNNER, ["helper"])]),
        ({"tox.toml": 'env_run_base.deps = "a\\nb"'}, [(Rank.RUNNER, ["a", "b"])]),
        ({"tox.ini": "[testenv]\ndeps = dev: private @ git+https://example.org/private"}, []),
        *(
            ({"tox.ini": f"[testenv]\ndeps =\n  private\n  numpy\n{index}"}, [(Rank.RUNNER, ["numpy"])])
            for index in (
                "  -i https://example.org/simple",
                "setenv = PIP_EXTRA_INDEX_URL = {env:OURS}",
                "install_command = pip install --extra-index-url {env:OURS} {packages}",
            )
        ),
        ({"hatch.toml": '[envs.a]\ndependencies = ["private"]\nenv-vars.UV_INDEX = "ours"'}, []),
        ({".travis.yml": "env: PIP_INDEX_URL=$OURS\ninstall: pip install private"}, []),
        ({"Pipfile": '[packages]\na = {path = "vendored"}'}, []),
        ({"word_freq.txt": "the", "requests.txt": "get", "requests/names.txt": "ann"}, []),
        ({"tox.ini": "not a section"}, []),
        (
            {"hatch.toml": 'envs.default.dependencies = ["a"]\nenvs.hatch-test.extra-dependencies = ["b"]'},
            [(Rank.RUNNER, ["b"]), (Rank.DEVELOPMENT, ["a"])],
        ),
        (
            {"Pipfile": '[packages]\na = "*"\n[dev-packages]\nb = {version = ">=1", extras = ["x"]}'},
            [(Rank.DEVELOPMENT, ["b[x]>=1"]), (Rank.MAIN, ["a"])],
        ),
        (
            {"Pipfile": """[packages]\na = {version = "*", os_name = "== 'nt'"}"""},
            [(Rank.MAIN, ['a; os_name == "nt"'])],
        ),
        (
            {
                "requirements.txt": "main",
                "docs/requirements.txt": "sphinx",
                "dev_reqs.txt": "dev",
                "tests/requirements.txt": "tests",
                "requirements/testing.in": "testing",
                "requirements/testing.txt": "testing==1",
                "app.egg-info/requirements.txt": "built",
            },
            [
                (Rank.TESTS, ["testing==1"]),
                (Rank.TESTS, ["tests"]),
                (Rank.DEVELOPMENT, ["dev"]),
                (Rank.MAIN, ["main"]),
                (Rank.OTHER, ["sphinx"]),
            ],
        ),
        ({".github/workflows/ci.yml": CI}, [(Rank.LOOSE, ["helper>=1"])]),
        (
            {"noxfile.py": "def tests(s):\n    s.install('-r', 'x.txt', 'helper', *more)"},
            [(Rank.LOOSE, ["helper"])],
        ),
    ],
)
def test_a_list_is_found_wherever_it_is_kept(tmp_path, files, found):
    project = own(tmp_path, {"pyproject.toml": APP} | files)
    assert [(listed.rank, project.contents(listed)) for listed in project.lists] == found


def test_a_folder_of_requirements_alone_makes_a_project(tmp_path):
    files = {
        "requirements/common.txt": "lib",
        "requirements/docs.txt": "sphinx",
        "core/requirements.txt": "no",
    }
    assert own(tmp_path, files, command="make test").case.requirements == ("lib",)


def test_a_guessed_list_that_cannot_be_read_is_passed_over(tmp_path):
    files = {"requirements-test.txt": "-e ../gone", "requirements-dev.txt": "pytest<9"}
    assert own(tmp_path, {"pyproject.toml": APP} | files).case.requirements == ("lib>=1", "pytest<9")


@pytest.mark.parametrize(
    ("files", "is_package"),
    [
        ({"pyproject.toml": '[build-system]\n[tool.flit.metadata]\nmodule = "app"'}, True),
        ({"pyproject.toml": "[tool.black]", "setup.cfg": "[options]\ninstall_requires = lib"}, True),
        ({"pyproject.toml": "[tool.black]", "setup.cfg": "[flake8]"}, False),
    ],
)
def test_a_package_is_known_without_a_project_table(tmp_path, files, is_package):
    assert declared.needs_backend(own(tmp_path, files).project) is is_package


def test_a_private_index_holds_when_its_file_is_not_taken_whole(tmp_path):
    files = {
        "setup.py": "",
        "requirements.txt": "--extra-index-url https://example.org/main",
        "requirements-test.txt": "pytest",
        "requirements-more.txt": "--extra-index-url https://example.org/more\nprivate\nother",
    }
    project = own(tmp_path, files)
    case = project.knowing(added=(project.lists[-1].part("some", ["private"]),)).case
    urls = {url for tool in read_uv_settings(case.requirements, case).tools for url in tool.urls}
    assert {"https://example.org/main", "https://example.org/more"} <= urls


def test_a_revision_gets_its_own_state_of_an_added_list(tmp_path):
    def at(name, version):
        text = APP + f'[project.optional-dependencies]\nmore = ["helper=={version}"]'
        return own(
            tmp_path / name, {"pyproject.toml": text, "tox.ini": "[testenv:x]\ndeps = ./a", "a/setup.py": ""}
        )

    today, _ = at("today", 2), at("then", 1)
    then = today.knowing(added=tuple(today.lists)).copied(tmp_path / "today", tmp_path / "then")
    assert set(then.case.requirements) == {"lib>=1", "helper==1", str(tmp_path / "then/a"), "pytest"}


def test_poetrys_tables_mean_what_they_do_to_poetry(tmp_path):
    text = """[tool.poetry]
    extras.fast = ["Speed_Up"]
    [tool.poetry.dependencies]
    a = {version = "*", python = "3.11"}
    b = ">=1,<2 || ^3"
    c = ">=1,!=1.5"
    speed-up = {version = "1.2", optional = true}"""
    project = own(tmp_path, {"pyproject.toml": text}).project
    assert declared.dependencies(project) == ['a; python_version == "3.11"', "b<4,>=1", "c!=1.5,>=1"]
    assert declared.dependencies(project, ["fast"])[3:] == ["speed-up==1.2"]


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("ModuleNotFoundError: No module named 'google.protobuf'", "module", "google.protobuf"),
        ("ImportError: Missing optional dependency 'openpyxl'.  Use pip", "module", "openpyxl"),
        ("sh: 1: coverage: not found", "program", "coverage"),
        ("PackageNotFoundError: No package metadata was found for app.", "distribution", "app"),
        ("pytest: error: unrecognized arguments: --cov=app -n", "plugin", "--cov=app"),
        ("E       fixture 'mocker' not found", "plugin", "mocker"),
    ],
)
def test_what_is_lacking_is_read_from_the_error(text, kind, name):
    assert lacks_in(text) == [Lack(kind, name)]
