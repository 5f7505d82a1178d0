"""The GitHub Action. Its own script runs here, in bash, as a runner would start it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.rigs.github import GitHub
from tests.rigs.manual import DOCS
from tests.rigs.nights import matrix
from tests.rigs.projects import FINE, broken, locked_versions, publish, pyproject, suite_of, uv_in
from tests.rigs.repositories import Repository

FILE = DOCS.parent / "action.yml"
ACTION = yaml.safe_load(FILE.read_text())
STEPS = ACTION["runs"]["steps"]


def play(step, contexts, temporary, folder=None):
    """Run a step's script. `contexts` has the value of each expression in its `env`."""
    step = next(one for one in STEPS if one.get("id") == step)
    given = {name: contexts[text.strip("${} ")] for name, text in step["env"].items()}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        env=os.environ | given | {"RUNNER_TEMP": temporary},
        cwd=folder,
        capture_output=True,
        text=True,
    )


@pytest.fixture
def action(firstbad, tmp_path, monkeypatch):
    """Return a function that runs the action's search, and returns its exit code and the step summary."""
    (temporary := tmp_path / "runner").mkdir()
    (temporary / "firstbad").symlink_to(Path(sys.executable).parent.parent)
    for name in ("VIRTUAL_ENV", "UV_PYTHON", "pythonLocation", "CONDA_PREFIX", "PYTHON_VERSION"):
        monkeypatch.delenv(name, raising=False)

    def run(folder=firstbad.folder, **inputs):
        values = {name: given.get("default") for name, given in ACTION["inputs"].items()}
        values |= {"command": "python -m unittest", "good": "", **inputs}
        contexts = {f"inputs.{name}": value for name, value in values.items()}
        for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"):
            (temporary / name).write_text("")
            monkeypatch.setenv(name, str(temporary / name))
        done = play(
            "firstbad", contexts | {"steps.python.outputs.python-path": sys.executable}, temporary, folder
        )
        run.outputs = dict(
            line.split("=", 1) for line in (temporary / "GITHUB_OUTPUT").read_text().splitlines()
        )
        summary = (temporary / "GITHUB_STEP_SUMMARY").read_text()
        assert Path(run.outputs["report"]).read_text() == summary
        return done.returncode, summary

    return run


@pytest.fixture
def github(tmp_path, monkeypatch):
    """Return a stand-in for GitHub, whose `post` runs the action's last step with the real gh."""
    if not shutil.which("gh"):
        pytest.skip("needs gh")
    with GitHub() as server:
        variables = {"GITHUB_API_URL": server.url, "GITHUB_SERVER_URL": server.url, "GH_CONFIG_DIR": tmp_path}
        variables |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": 1, "GITHUB_WORKFLOW": "Night"}
        variables |= {"GH_NO_UPDATE_NOTIFIER": 1, "GH_TELEMETRY": 0, "NO_PROXY": "127.0.0.1"}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

        def post(report, *, green=False, pull_request="", name="job"):
            (tmp_path / "report").write_text(report)
            contexts = {
                "inputs.token": "token",
                "inputs.name": name,
                "github.event.pull_request.number": pull_request,
                "steps.firstbad.outputs.report": tmp_path / "report",
                "steps.firstbad.outputs.green": "true" if green else "",
            }
            done = play("post", contexts, tmp_path)
            assert done.returncode == 0, done.stderr
            return done.stdout + done.stderr

        server.post = post
        yield server


@pytest.mark.slow
def test_a_pull_request_has_one_comment_which_ends_by_saying_that_all_is_green(github):
    github.post("fine", green=True, pull_request="7")
    assert github.comments == []
    github.post("first $(false)", pull_request="7")
    copied = github.comments[0]["body"]
    github.comments.insert(0, {"id": 99, "body": copied, "user": {"login": "stranger", "type": "User"}})
    github.post("é\n" * 50_000, pull_request="7")
    github.post("fine", green=True, pull_request="7")
    theirs, ours = (comment["body"] for comment in github.comments)
    assert theirs == copied and "first $(false)" in copied and "All is green" in ours

    github.read_only = True
    assert "::warning::" in github.post("second", pull_request="7")


@pytest.mark.slow
def test_a_night_has_one_issue_which_is_closed_when_green_and_reopened(github):
    states = []
    for green in (True, False, False, True, True, False):
        assert github.post(f"night {len(states)}", green=green) == ""
        states.append([(issue["state"], issue["body"].split()[-1]) for issue in github.issues])
    assert states == [
        [],
        *([state] for state in zip(["open", "open", "closed", "closed", "open"], "12335", strict=True)),
    ]
    github.post("another matrix", name="other")
    assert len(github.issues) == 2


@pytest.mark.soak
def test_a_night_is_green_only_once_nothing_fails(firstbad, lib, action):
    matrix(firstbad, 'lib = ["1.5"]', name="m.toml")
    for _ in range(2):
        code, summary = action(mode="nightly", matrix="m.toml", options="--fail-on=new")
        assert code == 1 and "ValueError: the bug" in summary and "green" not in action.outputs
    firstbad.write("repro.py", "import lib")
    assert action(mode="nightly", matrix="m.toml")[0] == 0 and "green" in action.outputs


def test_the_search_gets_the_python_of_the_job_and_firstbad_finds_its_own_library(
    action, tmp_path, monkeypatch
):
    (tmp_path / "runner/firstbad").unlink()
    (program := tmp_path / "runner/firstbad/bin/firstbad").parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH $*"')
    program.chmod(0o755)
    assert "--python" not in action(mode="upgrade")[1]
    monkeypatch.setenv("pythonLocation", sys.prefix)
    assert action(mode="upgrade")[1].startswith(f"{sys.prefix}/lib ")
    assert f"--python=3.{sys.version_info.minor} " in action(mode="upgrade")[1]
    monkeypatch.setenv("UV_PYTHON", "3.8")
    assert "--python=3.8 " in action(mode="blame", good="main")[1] and "green" not in action.outputs
    assert "3.8" not in action(mode="upgrade", options="--image=24.01")[1]
    assert (
        action(mode="blame", outcome="success") == (0, "## The tests pass.\n") and "green" in action.outputs
    )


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


@pytest.mark.slow
def test_a_red_night_of_the_example_has_a_report_for_its_issue_and_a_site(
    firstbad, lib, action, tmp_path, monkeypatch
):
    workflow = yaml.safe_load((DOCS / "examples/nightly.yml").read_text())
    job, path = workflow["jobs"]["run"], workflow["env"]["MATRIX"]
    matrix(firstbad, 'lib = ["1.5"]', 'cases = "../repro.py"', name=path)
    runner = {"HOME": tmp_path, "RUNNER_TEMP": tmp_path, "GITHUB_REPOSITORY": "org/app"}
    for variable, value in (workflow["env"] | runner | {"GITHUB_REPOSITORY_OWNER": "org"}).items():
        monkeypatch.setenv(variable, str(value))
    (inputs,) = (step["with"] for step in job["steps"] if step.get("uses") == "OWNER/firstbad@main")
    code, summary = action(**{name: text.replace("${{ env.MATRIX }}", path) for name, text in inputs.items()})
    assert code == 1 and "**A**: ValueError: the bug" in summary and "green" not in action.outputs
    assert job["permissions"]["issues"] == "write"

    (site,) = (step["run"] for step in job["steps"] if step.get("run", "").startswith("firstbad"))
    subprocess.run(["bash", "-ec", f"{Path(sys.executable).parent}/{site}"], check=True)
    assert "https://org.github.io/app/index.html" in (tmp_path / "site/feed.xml").read_text()


def test_inputs_are_data_and_an_error_reaches_the_summary(firstbad, index, action):
    assert not any("${{" in step.get("run", "") for step in STEPS)
    text = '"; touch ran; `touch ran` $(touch ran)'
    code, summary = action(mode="blame", good=text, command="true", options="--expect=$(touch ran)")
    assert code == 2 and "    error: There is no file or folder called " + text in summary
    code, summary = action(mode=text)
    assert code == 2 and "Set mode to blame, nightly or upgrade" in summary
    assert not (firstbad.folder / "ran").exists()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_it_passes_actionlint(tmp_path):
    """actionlint reads only workflows. So it gets the examples that use the action, and its own steps."""
    workflows = Repository(tmp_path / "repository").folder / ".github/workflows"
    workflows.mkdir(parents=True)
    shutil.copy(FILE, tmp_path / "repository")
    for name in ("dependencies.yml", "nightly.yml"):
        example = (DOCS / "examples" / name).read_text()
        (workflows / name).write_text(example.replace("uses: OWNER/firstbad@main", "uses: ./"))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    steps = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"a": {"runs-on": "ubuntu-latest", "steps": STEPS}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run(["actionlint"], cwd=tmp_path / "repository", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
