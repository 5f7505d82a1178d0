"""The recipes for nightly runs."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.rigs.manual import DOCS, blocks
from tests.rigs.nights import matrix

EXAMPLES = DOCS / "examples"


@pytest.fixture
def shell(firstbad, lib):
    matrix(firstbad, 'lib = ["1.5"]', 'cases = "../repro.py"', name="matrix/nightly.toml")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def shell(script):
        variables = os.environ | {"PATH": path}
        return subprocess.run(["bash", "-e", "-c", script], env=variables, capture_output=True, text=True)

    return shell


def steps(workflow, job):
    return [
        step["run"] for step in workflow["jobs"][job]["steps"] if step.get("run", "").startswith("firstbad")
    ]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(["actionlint", *EXAMPLES.glob("*.yml")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_red_night_of_the_sharded_workflow_still_writes_the_summary_and_the_site(
    firstbad, shell, tmp_path, monkeypatch
):
    workflow = yaml.safe_load((EXAMPLES / "sharded.yml").read_text())
    runner = {"HOME": tmp_path, "RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": os.devnull, "SHARD": "1/1"}
    runner |= {"GITHUB_RUN_ID": "17", "GITHUB_REPOSITORY_OWNER": "org", "GITHUB_REPOSITORY": "org/app"}
    for variable, value in (workflow["env"] | runner).items():
        monkeypatch.setenv(variable, str(value))

    def play(script, code=0):
        """The shell expands the words, and the command runs in this process, which is quicker."""
        told = shell(f'firstbad() {{ echo "$@" >&2; }}\n{script}').stderr
        return "".join(firstbad(line, code=code).out for line in told.splitlines())

    play(*steps(workflow, "run"), code=1)
    (tmp_path / "shards").mkdir()
    (tmp_path / "firstbad-store").rename(tmp_path / "shards/store-1")
    assert "**A**: ValueError: the bug" in play("\n".join(steps(workflow, "publish")))
    assert "https://org.github.io/app/index.html" in (tmp_path / "site/feed.xml").read_text()


@pytest.mark.parametrize("name", ["nightly.yml", "sharded.yml"])
def test_a_workflow_installs_the_python_that_its_matrix_asks_for(name):
    workflow = yaml.safe_load((EXAMPLES / name).read_text())
    wanted = tomllib.loads((DOCS.parent / workflow["env"]["MATRIX"]).read_text())["python"]
    given = [step.get("with", {}).get("python-version") for step in workflow["jobs"]["run"]["steps"]]
    assert wanted in given


@pytest.mark.slow
def test_the_cron_script_speaks_only_on_a_night_that_is_not_green(shell, tmp_path):
    night = f"{EXAMPLES}/nightly.sh matrix/nightly.toml {tmp_path}/www/site"
    red, green = shell(night), shell(night)
    assert red.returncode == 1 and "ValueError: the bug" in red.stdout
    assert (green.returncode, green.stdout, green.stderr) == (0, "", "")
    assert (tmp_path / "www/site/index.html").exists()


def test_the_commands_on_the_page_run(firstbad, lib, monkeypatch):
    matrix(firstbad, 'lib = ["1.0"]', 'cases = "../repro.py"', name="matrix/nightly.toml")
    for line in "".join(blocks("nightly.md", "sh")).splitlines():
        setting, _, words = line.partition("firstbad ")
        with monkeypatch.context() as patch:
            if setting:
                patch.setenv(*setting.strip().split("="))
            firstbad(words)
