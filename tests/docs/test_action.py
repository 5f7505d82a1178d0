"""The GitHub Action. Its own script runs here, in bash, as a runner would start it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.rigs.manual import DOCS
from tests.rigs.projects import FINE, broken, locked_versions, publish, pyproject, suite_of, uv_in
from tests.rigs.repositories import Repository

FILE = DOCS.parent / "action.yml"
ACTION = yaml.safe_load(FILE.read_text())
STEPS = ACTION["runs"]["steps"]


@pytest.fixture
def action(firstbad, tmp_path):
    """Return a function that runs the action's last step, and returns its exit code and the step summary."""
    (temporary := tmp_path / "runner").mkdir()
    (temporary / "firstbad").symlink_to(Path(sys.executable).parent.parent)

    def run(folder=firstbad.folder, **inputs):
        values = {"command": "python -m unittest", "good": "", "options": "", **inputs}
        given = {
            name: values[text.strip("${} ").removeprefix("inputs.")]
            for name, text in STEPS[-1]["env"].items()
        }
        files = {"GITHUB_STEP_SUMMARY": temporary / "summary", "GITHUB_OUTPUT": temporary / "output"}
        files["GITHUB_STEP_SUMMARY"].write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[-1]["run"]],
            env=os.environ | given | files | {"RUNNER_TEMP": temporary},
            cwd=folder,
            capture_output=True,
        )
        summary = files["GITHUB_STEP_SUMMARY"].read_text()
        assert (
            Path(files["GITHUB_OUTPUT"].read_text().splitlines()[-1].removeprefix("report=")).read_text()
            == summary
        )
        return done.returncode, summary

    return run


@pytest.mark.slow
def test_it_blames_a_grouped_update_and_then_upgrades_as_far_as_it_can(firstbad, index, action):
    repository = Repository(firstbad.folder / "app")
    for name in "ab":
        publish(index, name, FINE)
    repository.commit(
        "Start", files={"pyproject.toml": pyproject(["a", "b"]), "test_app.py": suite_of("a", "b")}
    )
    uv_in(repository.folder, "lock")
    base = repository.commit("Lock")
    publish(index, "a", FINE, first=1)
    publish(index, "b", broken(), first=1)
    uv_in(repository.folder, "lock", "--upgrade")
    repository.commit("Bump the group")

    code, summary = action(repository.folder, mode="blame", good=base, options="--timeout=5m\n\n--jobs=1\n")
    assert code == 0 and summary.startswith("## The culprit is b 1.1.")
    repository.git("checkout", base)
    code, summary = action(repository.folder, mode="upgrade")
    assert code == 0 and summary.startswith("## 1 package upgraded, with b held back.")
    assert locked_versions(repository.folder) == {"a": "1.1", "b": "1.0"}
    assert repository.git("status", "--short") == "M uv.lock"


def test_inputs_are_data_and_an_error_reaches_the_summary(firstbad, index, action):
    assert not any("${{" in step.get("run", "") for step in STEPS)
    text = '"; touch ran; `touch ran` $(touch ran)'
    code, summary = action(mode="blame", good=text, command="true", options="--expect=$(touch ran)")
    assert code == 2 and "    error: There is no file or folder called " + text in summary
    code, summary = action(mode=text)
    assert code == 2 and "Set mode to blame or upgrade" in summary
    assert not (firstbad.folder / "ran").exists()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_it_passes_actionlint(tmp_path):
    """actionlint reads only workflows. So it gets the example, which uses the action, and the action's own steps."""
    workflows = Repository(tmp_path / "repository").folder / ".github/workflows"
    workflows.mkdir(parents=True)
    shutil.copy(FILE, tmp_path / "repository")
    example = (DOCS / "examples/dependencies.yml").read_text()
    (workflows / "example.yml").write_text(example.replace("OWNER/firstbad@main", "./"))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    steps = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"a": {"runs-on": "ubuntu-latest", "steps": STEPS}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run(["actionlint"], cwd=tmp_path / "repository", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
