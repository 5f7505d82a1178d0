"""A command gets the project that it is run in, unless it works without."""

import pytest

from tests.rigs.projects import FINE, broken, publish, pyproject, write_package

BISECT = "bisect -p lib --good 1.0 --no-fix"


@pytest.fixture
def lib(index):
    publish(index, "lib", FINE, broken())


@pytest.mark.slow
def test_a_command_that_lacks_the_project_gets_it(firstbad, lib):
    write_package(firstbad, ".", "app", ["lib"], code="from lib import work")
    done = firstbad.json(BISECT, "-- python -c", ["import app; app.work()"])
    assert done["first_bad"] == "1.1" and "probes get: the project itself." in done.err


@pytest.mark.slow
def test_a_command_that_works_without_the_project_does_not_get_it(firstbad, lib):
    firstbad.write("pyproject.toml", pyproject(["lib==1.0", "on-no-index"]))
    done = firstbad.json(BISECT, "-- python -c", ["import lib; lib.work()"])
    assert done["first_bad"] == "1.1" and "From the project" not in done.err


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (BISECT, "the group test."),
        ("blame --good 2020-01-01", "the group test."),
        (f"{BISECT} --with lib", "the group test."),
        (f"{BISECT} --with lib --group docs", "the group docs."),
    ],
)
@pytest.mark.slow
def test_pytest_gets_the_test_group_with_its_sources_unless_the_user_chooses(
    firstbad, index, private, lib, command, said
):
    private.add("pytest", "1.0")
    more = '[dependency-groups]\ntest = ["pytest"]\ndocs = ["lib"]\n[tool.uv.sources]\npytest = {index = "corp"}\n'
    more += f'[[tool.uv.index]]\nname = "corp"\nurl = "{private.url}"\nexplicit = true'
    firstbad.write("pyproject.toml", pyproject(["lib"], more))
    done = firstbad.json(command, "--dry-run -- pytest")
    assert [cell["outcome"] for cell in done["cells"]] == [None, None]
    assert f"its dependencies; {said}" in done.err


def test_the_index_that_a_requirements_file_names_is_used(firstbad, private, lib):
    private.add("pytest", "1.0")
    firstbad.write("requirements.txt", f"--extra-index-url {private.url}\npytest\n")
    assert [cell["outcome"] for cell in firstbad.json(BISECT, "--dry-run -- pytest")["cells"]] == [None, None]
