"""Every list of packages that a project keeps is found, with the likeliest for tests first."""

import pytest

from orchestrator.questions.core.lacks import Lack, lacks_in
from orchestrator.spec import declared
from orchestrator.spec.lists import Rank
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


def test_poetrys_tables_mean_what_they_do_to_poetry(tmp_path):
    text = """[tool.poetry]
    extras.fast = ["Speed_Up"]
    [tool.poetry.dependencies]
    a = {version = "*", python = "3.11"}
    b = ">=1,<2 || ^3"
    speed-up = {version = "1.2", optional = true}"""
    project = own(tmp_path, {"pyproject.toml": text}).project
    assert declared.dependencies(project) == ['a; python_version == "3.11"', "b<4,>=1"]
    assert declared.dependencies(project, ["fast"])[2:] == ["speed-up==1.2"]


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
