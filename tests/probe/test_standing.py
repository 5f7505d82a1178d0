"""A run is evidence only if it was in the probe's environment, on the lock's files, and came to its subject."""

import subprocess
import sys

import pytest

from tests.rigs import wheels
from tests.rigs.matrices import by_cell, run_scripts, shown

PAIR = '[axes]\nlib = ["1.4", "1.5"]\n'
RIGHT = ["pass", "fail"]


def run_commands(firstbad, commands, axes=PAIR):
    """Run each command as a case, and return its outcomes, or the reason for the first one that is no verdict."""
    cases = "".join(f"[[case]]\nname = '{n}'\ncommand = '''{one}'''\n" for n, one in enumerate(commands))
    firstbad.write("matrix.toml", cases + axes)
    cells = firstbad.json("run matrix.toml", code=None)["cells"]
    found = {command: [one for one in cells if one["case"] == str(n)] for n, command in enumerate(commands)}
    return {
        command: next((one["reason"] for one in own if one["reason"]), [one["outcome"] for one in own])
        for command, own in found.items()
    }


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def other_python(tmp_path):
    """The user's own environment, in which `lib` works. Its pytest and pip are on the PATH, as pipx puts them."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    (next(tmp_path.glob("own/lib/*/site-packages")) / "lib.py").write_text("def work(): pass")
    python = tmp_path / "own/bin/python"
    for name in ("pytest", "pip", "checker"):
        flag = " -E" * (name != "checker")
        program(tmp_path / "bin" / name, f"#!{python}{flag}\nimport lib\nopen('{tmp_path}/{name} ran', 'w')")
    return python


def test_a_run_outside_the_environment_is_an_error_that_says_why(firstbad, lib, other_python, tmp_path):
    program(firstbad.folder / "run.sh", f"#!/bin/sh\npython -c 'import lib' && {other_python} repro.py")
    expected = {
        "cd . && pytest || true": "pytest is not in the environment",
        "true && checker": f"ran on {other_python}, which is outside",
        "./run.sh": f"repro.py ran on {other_python}",
        "pip install -U lib && python repro.py": "runs `pip install`",
        "tox -e py": "tox runs the tests outside the probe",
        "python -m nox": "nox runs the tests outside the probe",
        "pdm run test -x": "needs pdm's own environment",
    }
    found = run_commands(firstbad, expected, '[axes]\nlib = ["1.5"]')
    assert {command: part for command, part in expected.items() if part in found[command]} == expected
    assert not (tmp_path / "pytest ran").exists() and not (tmp_path / "pip ran").exists()


@pytest.mark.slow
def test_runners_shebangs_and_outside_helpers_work(firstbad, lib, other_python):
    program(firstbad.folder / "direct.py", f"#!{other_python}\nimport lib\nlib.work()")
    program(firstbad.folder / "nested.sh", "#!/bin/sh\nuv sync && uv -q run --frozen -m repro | tee log")
    commands = [
        "poetry install && poetry run python repro.py",
        "./direct.py",
        "./nested.sh",
        "checker && pip freeze | grep lib== && python repro.py",
    ]
    assert run_commands(firstbad, commands) == dict.fromkeys(commands, RIGHT)


@pytest.mark.slow
def test_uv_run_brings_the_project_and_its_groups_into_the_probe(firstbad, lib, index):
    index.add("helper", "1.0")
    for path, text in wheels.project("mine", "1", "import lib", requires=["lib"]).items():
        firstbad.write(path, text)
    with (firstbad.folder / "pyproject.toml").open("a") as file:
        file.write("[project]\nname = 'mine'\ndynamic = ['version', 'dependencies']\n")
        file.write("[dependency-groups]\ndev = ['helper']\n")
    firstbad.write("check.py", "import helper, mine\nmine.lib.work()")
    assert run_commands(firstbad, ["uv run check.py"]) == {"uv run check.py": RIGHT}

    index.add("mine", "0.9", "raise KeyError")
    assert run_commands(firstbad, ["uv run check.py"], '[axes]\nmine = ["0.9"]') == {
        "uv run check.py": ["fail"]
    }


@pytest.mark.slow
def test_a_command_that_replaces_the_package_under_test_is_an_error(firstbad, lib, index):
    command = f"uv pip install --no-config --default-index {index.url} lib==1.0 && python repro.py"
    assert (
        "replaced or removed lib 1.5" in run_commands(firstbad, [command], '[axes]\nlib = ["1.5"]')[command]
    )


def test_pip_in_a_shell_is_about_the_probes_environment(firstbad, lib, other_python, tmp_path):
    probe = run_scripts(firstbad, {"a": "import lib"}, '[axes]\nlib = ["1.5"]')["cells"][0]["probe"]
    inside = "pip freeze && pip install -q lib==1.0 && python -c 'import lib; lib.work()'"
    assert "lib==1.5" in firstbad(f"shell {probe} -- sh -c", [inside]).out
    assert "lib==1.5" in firstbad(f"shell {probe} -- pip freeze").out and not (tmp_path / "pip ran").exists()


@pytest.mark.slow
def test_a_checkout_of_the_package_is_left_out_through_a_whole_search(firstbad, lib, index):
    firstbad.write("lib/__init__.py", "def work(): pass")
    done = firstbad.json("bisect -p lib --good 1.4 --bad 1.5 -- python -m repro")
    assert done["first_bad"] == "1.5" and "Probes do not get your lib" in done.err


@pytest.mark.slow
def test_a_folder_that_hides_a_package_is_refused_only_if_that_is_under_test(firstbad, index):
    index.add("py-thing", "1.0", files={"thing/__init__.py": "", "tests/__init__.py": ""})
    for path in ("thing/__init__.py", "tests/__init__.py"):
        firstbad.write(path, "")
    scripts = {"hides": "import thing", "honest": "import tests, py_thing"}
    beside = run_scripts(firstbad, scripts, 'with = "py-thing"', code=0)
    assert (
        "hides imports thing/ in place of the installed py-thing" in beside.err
        and "honest imp" not in beside.err
    )
    tested = run_scripts(firstbad, scripts, '[axes]\npy-thing = ["1.0"]', code=4)
    assert by_cell(tested) == {"hides 1.0": "error", "honest 1.0": "pass"}
    assert "thing/ was imported in place of the py-thing under test" in tested["cells"][0]["reason"]


@pytest.mark.slow
def test_the_projects_own_checkout_may_stand_for_its_installed_copy(firstbad, lib):
    for path, text in wheels.project("mine", "1", "import lib").items():
        firstbad.write(path, text)
    firstbad.write("mine/__init__.py", "import lib")
    done = run_scripts(firstbad, {"a": "import mine\nmine.lib.work()"}, f'with = "."\n{PAIR}')
    assert list(by_cell(done).values()) == RIGHT and "in place of" not in done.err


def test_a_pass_that_never_came_to_the_package_is_not_green(firstbad, lib):
    scripts = {
        "gives_up": "try: import forgotten\nexcept ImportError: raise SystemExit\nimport lib",
        "unrelated": "print(1)",
        "in_a_child": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import lib'], check=True)",
    }
    done = run_scripts(firstbad, scripts, '[axes]\nlib = ["1.4"]', code=4)
    assert list(by_cell(done).values()) == ["skip", "pass", "pass"]
    assert done["incomplete"] == "gives_up tested nothing in any cell"
    assert (
        "unrelated passes, but was not seen to import lib" in done.err and "in_a_child passes" not in done.err
    )


def test_a_suite_that_skips_everything_is_not_green_but_a_case_may_skip_itself(firstbad, index):
    suite = (
        "import unittest\nclass A(unittest.TestCase):\n    def test(self): self.skipTest('')\nunittest.main()"
    )
    run_scripts(firstbad, {"smoke": "", "needs_a_tpu": "raise SystemExit(125)"}, code=0)
    done = run_scripts(firstbad, {"smoke": "", "suite": suite}, code=4)
    assert done["incomplete"] == "suite tested nothing in any cell"


def test_a_probe_sees_no_python_path(firstbad, index):
    done = run_scripts(firstbad, {"a": "import os\nassert 'PYTHONPATH' not in os.environ"})
    assert by_cell(done) == {"a": "pass"}, shown(firstbad, done)["log"]
