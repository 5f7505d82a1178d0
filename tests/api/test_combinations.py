"""Every command with every kind of side and symptom, and every flag of a case with a script and with a suite.

Each combination gives the true answer, or is refused with exit code 2. None is passed over in silence.
"""

import json
import sys
import threading
import venv
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from orchestrator.cli import options
from tests.rigs.command import until
from tests.rigs.nights import commit
from tests.rigs.projects import pyproject, suite_of

pytestmark = pytest.mark.slow

WORKS = "LOSS = 1.5\ndef work():\n    return 1\n"
SYMPTOMS = {
    "failure": {"code": WORKS.replace("return 1", "raise ValueError('the bug')")},
    "skip": {"code": "LOSS = 1.5\n"},
    "build": {"code": WORKS, "source": True, "before_build": "raise RuntimeError('does not build')"},
    "value": {"code": WORKS.replace("1.5", "2.5")},
}
"""What release 1.1 of `lib` is like. 1.0 works."""
SUITE = """
import unittest, lib
class Test(unittest.TestCase):
    def test_other(self):
        print("loss", lib.LOSS)
    @unittest.skipUnless(hasattr(lib, "work"), "gone")
    def test_work(self):
        lib.work()
"""
COMMAND = "-- python -m unittest"
REFUSED = {("map", "value"), ("bounds", "value")}


@pytest.fixture
def project(firstbad, index):
    index.add("lib", "1.0", WORKS, uploaded="2020-01-01")
    index.add("other", "1.0")
    firstbad.write("pyproject.toml", pyproject(["lib>=1.0"]))
    firstbad.write("requirements.txt", "lib==1.0\n")
    firstbad.write("test_app.py", SUITE)
    firstbad.write(".gitignore", "good-venv\n")


def probe_as_side(firstbad):
    firstbad.write(
        "m.toml", '[[case]]\nname = "app"\ncommand = "python -m unittest"\n[axes]\nlib = ["1.0"]\n'
    )
    return firstbad.json("run m.toml")["cells"][0]["probe"]


def venv_as_side(firstbad):
    venv.create(firstbad.folder / "good-venv")
    folder = "good-venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    firstbad.write(f"{folder}/lib.py", WORKS)
    firstbad.write(f"{folder}/lib-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: lib\nVersion: 1.0\n")
    return "good-venv"


def revision_as_side(firstbad):
    commit(firstbad.folder)
    firstbad.write("requirements.txt", "lib==1.1\n")
    return "HEAD"


SIDES = {
    "date": lambda firstbad: "2020-06-01",
    "freeze": lambda firstbad: "requirements.txt",
    "environment": venv_as_side,
    "probe": probe_as_side,
    "revision": revision_as_side,
}
"""An image as a side needs an engine, and is in `test_blame_image.py`."""
COMMANDS = {
    "bisect": "bisect -p lib --good 1.0",
    "map": "bisect -p lib -p other",
    "upgrade": "upgrade",
    "bounds": "bounds",
}


def combinations():
    """CI asks each way of locating about each symptom. The other sides only lead to a blame, so each gets one."""
    sides = [side for side in SIDES if side not in ("date", "revision")]
    kept = set(zip(sides, ["skip", "build", "value"], strict=True))
    for question, symptom in product([*COMMANDS, *SIDES], SYMPTOMS):
        is_soak = question in sides and (question, symptom) not in kept
        yield pytest.param(question, symptom, marks=[pytest.mark.soak] * is_soak)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(("question", "symptom"), list(combinations()))
def test_each_question_answers_for_each_symptom_or_refuses(firstbad, index, question, symptom):
    command = COMMANDS.get(question) or f"blame --good {SIDES[question](firstbad)}"
    index.add("lib", "1.1", uploaded="2021-01-01", **SYMPTOMS[symptom])
    words = [command, "--compare output" * (symptom == "value"), COMMAND]
    if (question, symptom) in REFUSED:
        assert "--compare" in firstbad(*words, code=2).err
        return
    done = firstbad.json(*words, code=None)
    if question == "upgrade":
        assert (done.code, [(held["name"], held["to"]) for held in done["held_back"]]) == (
            0,
            [("lib", "1.0")],
        )
    elif question == "bounds":
        (bound,) = done["bounds"]
        assert (bound["newest_passing"], bound["holds"]) == ("1.0", symptom != "failure")
    elif question == "map":
        (row,) = done["frontier"]
        assert row["first_bad"] == ("1.1" if symptom == "failure" else None)
        assert row["last_good"] == "1.0"
    elif (question, symptom) == ("bisect", "skip"):
        assert (done.code, done["result"], done["culprit"]) == (3, "not-reproduced", None)
    else:
        assert (done.code, done["result"], done["culprit"], done["first_bad"]) == (0, "found", "lib", "1.1")
    assert len(done["note_codes"]) == len(done["notes"]) and not done["unfinished"]


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("symptom", ["failure", "skip", "value"])
def test_a_night_is_not_green_with_any_symptom(firstbad, index, symptom):
    compare = 'compare = "output"\nexpect = "the bug"\nbaseline = { lib = "1.0" }\n' * (symptom == "value")
    case = f'[[case]]\nname = "app"\ncommand = "python -m unittest"\n{compare}'
    firstbad.write("m.toml", f'{case}[axes]\nlib = ["latest"]\n')
    firstbad("run m.toml")
    index.add("lib", "1.1", uploaded="2021-01-01", **SYMPTOMS[symptom])
    done = firstbad.json("run m.toml --bisect-new", code=4 if symptom == "skip" else 1)
    assert [finding["first_bad"] for finding in done["findings"]] == ([] if symptom == "skip" else ["1.1"])
    assert bool(done["changes"]["lost"]) == (symptom == "skip")


def test_another_python_does_not_excuse_a_release_that_skips_a_test(firstbad, index):
    for version in ("1.0", "1.1", "1.2"):
        index.add("lib", version, WORKS if version == "1.0" else SYMPTOMS["skip"]["code"])
    firstbad.write("pyproject.toml", pyproject(["lib>=1.0"]).replace(">=3.11", ">=3.10"))
    firstbad.write("test_app.py", SUITE)
    firstbad.write(".python-version", "3.11")
    assert firstbad.json("bounds", COMMAND)["bounds"][0]["newest_passing"] == "1.0"


BREAKS = "assert lib.WORKS"
FLAGS = {
    "--with": ("--with helper", f"import helper; {BREAKS}"),
    "--requirements": ("-r more.txt", f"import helper; {BREAKS}"),
    "--group": ("--group more", f"import helper; {BREAKS}"),
    "--extra": ("--extra more", f"import helper; {BREAKS}"),
    "--python": ("--python 3.10", f"assert sys.version_info[1] == 10; {BREAKS}"),
    "--cuda": ("--cuda cpu --with torch", f"import torch; assert torch.IS_CPU; {BREAKS}"),
    "--override": ("--override --with strict", BREAKS),
    "--expect": (
        "--expect out.of.memory",
        "assert lib.WORKS or exec('raise RuntimeError(\"CUDA out of memory\")')",
    ),
    "--pass-on": ("--pass-on warmed.up", f"{BREAKS}; print('warmed' + ' up', flush=True); time.sleep(300)"),
    "--fail-on-text": ("--fail-on-text loss.nan", "print('loss', 1 if lib.WORKS else 'nan', flush=True)"),
    "--timeout": ("--timeout 3s --jobs 3", "time.sleep(0 if lib.WORKS else 300)"),
    "--gpus": ("--gpus 0", f"assert os.environ['CUDA_VISIBLE_DEVICES'] == ''; {BREAKS}"),
    "--data": ("--data ../weights.bin", f"open('weights.bin').close(); {BREAKS}"),
    "--env": ("--env MODE=fast", f"assert os.environ['MODE'] == 'fast'; {BREAKS}"),
    "--secret": ("--secret TOKEN", f"assert os.environ['TOKEN']; {BREAKS}"),
    "--param": ("--param size=large", f"assert os.environ['FIRSTBAD_PARAM_SIZE'] == 'large'; {BREAKS}"),
}
"""Each has a case that passes on `lib` 1.0, and fails on 1.1, only if the flag takes effect."""
ELSEWHERE = {"--image": "envs/container/test_searches.py", "--case": "real/test_installation.py"}


def test_the_table_has_every_flag_of_a_case():
    command = click.command()(options.case(lambda: None))
    declared = {max(option.opts, key=len) for option in command.params if isinstance(option, click.Option)}
    assert declared == {*FLAGS, *ELSEWHERE} - {"--secret"}
    for flag, file in ELSEWHERE.items():
        assert flag in (Path(__file__).parents[1] / file).read_text()


@pytest.mark.parametrize(
    "is_suite", [pytest.param(False, marks=pytest.mark.soak), True], ids=["script", "suite"]
)
@pytest.mark.parametrize("flag", FLAGS)
def test_each_flag_of_a_case_takes_effect(firstbad, index, monkeypatch, flag, is_suite):
    given, body = FLAGS[flag]
    index.series("lib", ["1.0", "1.1"], lambda version: f"WORKS = {version == '1.0'}")
    index.add("helper", "1.0")
    index.add("strict", "1.0", requires=["lib<1.1"])
    index.add("torch", "2.0.0", "IS_CPU = False")
    index.add("torch", "2.0.0+cpu", "IS_CPU = True", at="cpu")
    monkeypatch.setenv("TOKEN", "made-up-7Hq2")
    firstbad.write("../weights.bin", "")
    firstbad.write("more.txt", "helper\n")
    if flag in ("--group", "--extra"):
        table = "dependency-groups" if flag == "--group" else "project.optional-dependencies"
        firstbad.write("pyproject.toml", pyproject([], f'[{table}]\nmore = ["helper"]'))
    if is_suite:
        body = f"class Test(unittest.TestCase):\n    def test_it(self):\n        {body}\nunittest.main()"
    header = (
        "# /// script\n# [tool.firstbad]\n# params = { size = "
        + json.dumps(["small", "large"])
        + " }\n# ///\n"
    )
    firstbad.write("case.py", f"{header * (flag == '--param')}import os, sys, time, unittest, lib\n{body}\n")
    done = firstbad.json("bisect case.py -p lib --good 1.0", given)
    assert (done["result"], done["first_bad"]) == ("found", "1.1")


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ("-p lib --good 1.0 --compare output --fix", "--fix"),
        ("-p lib --good 1.0 --compare output --flaky", "--flaky"),
        ("-p lib --good 1.0 --compare output --expect bug", "--expect"),
        ("-p lib -p other --fix", "--fix"),
        ("-p lib --dry-run --markdown", "--markdown"),
        ("-p lib --image 24.01 --python 3.11", "--python"),
        ("--axis python --python 3.11", "--python"),
        ("--axis cuda --cuda cpu", "cuda"),
        ("--axis cuda --good cu126 --pre", "--pre"),
        ("-p lib --good abcdef1 --fix", "--fix"),
    ],
)
@pytest.mark.usefixtures("lib")
def test_a_flag_that_could_have_no_effect_is_refused(firstbad, words, flag):
    assert flag in firstbad("bisect repro.py", words, code=2).err


def test_compare_sets_aside_the_error_that_a_case_expects(firstbad, index):
    index.series("lib", ["1.0", "1.1"], lambda version: f"LOSS = {2 + (version == '1.0')}")
    header = '# /// script\n# [tool.firstbad]\n# expect = "the bug"\n# ///\n'
    firstbad.write("case.py", f"{header}import lib\nprint('loss', lib.LOSS)\n")
    assert firstbad.json("bisect case.py -p lib --good 1.0 --compare output")["first_bad"] == "1.1"


@pytest.mark.parametrize("question", ["blame --good 2020-06-01", "upgrade", "bounds"])
def test_when_time_runs_out_what_was_proved_is_kept(firstbad, index, monkeypatch, question):
    reached = firstbad.folder.parent / "reached"

    class Timer(threading.Thread):
        """Runs out once the search for `b` has begun, however long the host takes to get there."""

        def __init__(self, seconds, cancel):
            super().__init__(target=lambda: until(reached.exists, 500) and cancel(), daemon=True)

        def cancel(self):
            reached.touch()

    index.add("a", "1.0", WORKS)
    index.add("a", "1.1", uploaded="2021-01-01", **SYMPTOMS["failure"])
    index.add("b", "1.0", WORKS)
    index.add(
        "b",
        "1.1",
        f"import time, pathlib; pathlib.Path({str(reached)!r}).touch(); time.sleep(300)",
        uploaded="2021-01-01",
    )
    index.add("b", "1.2", "", uploaded="2021-02-01")
    firstbad.write("pyproject.toml", pyproject(["a", "b"]))
    firstbad.write("requirements.txt", "a==1.0\nb==1.0\n")
    firstbad.write("test_app.py", suite_of("a", "b"))
    monkeypatch.setattr(
        "orchestrator.runner.threads.threading", SimpleNamespace(Timer=Timer, Event=threading.Event)
    )
    done = firstbad.json(question, "--max-time 1h", COMMAND, code=1 if question == "bounds" else 4)
    finding = firstbad.json("show", done["finding"]) if question == "upgrade" else done
    assert done["unfinished"] and finding["unfinished"]
    if question == "bounds":
        assert [(bound["name"], bound["newest_passing"]) for bound in finding["bounds"]] == [("a", "1.0")]
    else:
        assert [(culprit["name"], culprit["first_bad"]) for culprit in finding["culprits"]] == [("a", "1.1")]
