"""A command with `uv run` needs what uv would have installed for it."""

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec.case import command_case

PROJECT = """
[project]
name = "app"
dependencies = ["lib>=1"]
optional-dependencies = { Fast = ["speed"] }
[dependency-groups]
dev = [{ include-group = "test" }, "ruff"]
test = ["pytest"]
docs = ["sphinx", "inner"]
[tool.uv.sources]
inner = { git = "https://example.invalid/inner", tag = "v1" }
"""


@pytest.mark.parametrize(
    ("command", "needs"),
    [
        ("pytest --with x", ""),
        ("uv pip list", ""),
        ("uv run pytest --group docs", "lib>=1 pytest ruff"),
        ("uv -q run --no-dev --extra=fast pytest", "lib>=1 speed"),
        ("cd tests && uv run --only-group test pytest | tee log", "pytest"),
        ("uv run --no-project -w 'a>1,<3,b[x,y]' --with c -m pytest", "a<3,>1 b[x,y] c"),
        ("uv run --only-group docs make", "sphinx inner"),
        ("uv run script.py", "own"),
    ],
)
def test_the_options_choose_the_requirements(tmp_path, command, needs):
    (tmp_path / "tests").mkdir()
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "script.py").write_text("# /// script\n# dependencies = ['own']\n# ///\n")
    assert sorted(" ".join(command_case(command, tmp_path).requirements).split()) == sorted(needs.split())


def test_a_project_that_uv_would_build_is_installed_itself(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT + "[build-system]\n")
    case = command_case("uv run -p3.12 --all-extras --no-default-groups pytest", tmp_path)
    assert (case.requirements, case.python) == ((f"{tmp_path}[fast]",), "3.12")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PROJECT, "--group tests", "Did you mean test?"),
        (PROJECT, "--extra fats", "Did you mean fast?"),
        ("[project", "", "pyproject.toml"),
        ("[dependency-groups]\ndev = [{include-group = 'dev'}]", "", "(?i)cyclic"),
    ],
)
def test_a_slip_is_named(tmp_path, text, options, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        command_case(f"uv run {options} pytest", tmp_path)
