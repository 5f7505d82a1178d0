"""A site that the command makes from real runs: two nights of three cases, searches by hand, and bounds."""

import json
import os
import subprocess
import sys
from pathlib import Path

from orchestrator.system import uv
from tests.conftest import NO_PYTHON_DOWNLOADS, NOWHERE
from tests.rigs import gpus, pythons
from tests.rigs.projects import FINE, broken, pyproject

ADDRESS = "https://site.test/compat/"

LIB = """\
from importlib.metadata import version
RELEASE = {minor}
def old():
    if RELEASE >= 1 and version("other") == "1.0":
        raise ValueError("the old bug is 0.1234{minor} off")
def work():
    if RELEASE >= 4:
        raise KeyError("the new bug is 0.98765 off")
def loss():
    return 0.75 if RELEASE >= 2 else 0.5
"""
REMOVED = """\
def extra():
    import warnings
    warnings.warn("extra is deprecated. Use %s." % "work", DeprecationWarning, stacklevel=2)
"""
FILES = {
    "test_suite.py": """\
import unittest
import lib

class Suite(unittest.TestCase):
    def test_a_old(self):
        lib.old()
    def test_b_work(self):
        lib.work()
    def test_c_fine(self):
        pass
""",
    "smoke.py": '# /// script\n# dependencies = ["torch==2.0"]\n# ///\nimport lib\n\nif True:\n    lib.work()\n',
    "late.py": "import lib\nlib.extra()\n",
    "loss.py": "import lib\nprint('loss:', lib.loss())\n",
    "private.py": "PLAN = 'not for the site'\n",
    "nightly.toml": """\
cases = ["smoke.py", "late.py"]
[[case]]
name = "suite"
command = "python -m unittest"
[axes]
lib = ["1.0", "1.2", "latest"]
other = ["1.0", "1.1"]
[[exclude]]
case = ["smoke", "late"]
other = "1.0"
[[known]]
case = "suite"
lib = ">=1.1"
other = "1.0"
expect = "the old bug"
reason = "Upstream will not mend it."
""",
}


def paste(commands, folder):
    """Run commands as a reader would who has uv and Python, and no firstbad cache."""
    path = [*(str(Path(program).parent) for program in (uv.binary(), sys.executable)), os.environ["PATH"]]
    variables = os.environ | {"PATH": os.pathsep.join(path), "UV_NO_CACHE": "1"}
    return subprocess.run(["sh", "-ec", commands], cwd=folder, env=variables, capture_output=True, text=True)


def first_releases(index):
    for minor in range(4):
        index.add("lib", f"1.{minor}", LIB.format(minor=minor) + REMOVED, uploaded=f"2024-0{minor + 1}-01")
    for minor in range(3):
        index.add("other", f"1.{minor}", FINE, uploaded=f"{2010 + minor}-06-01")
    index.add("torch", "2.0")
    index.add("base", "1.0", broken("too old"), python="<3.11", uploaded="2010-06-01")
    index.add("base", "1.1", FINE, python="<3.11", uploaded="2011-06-01")
    index.add("base", "1.2", FINE, uploaded="2012-06-01")


def later_releases(index):
    for minor in range(4, 6):
        source = LIB.format(minor=minor) + (REMOVED if minor < 5 else "")
        index.add("lib", f"1.{minor}", source, uploaded=f"2024-0{minor + 1}-01")


def build(folder, index):
    """Write the site into `folder`, and return what each command printed, by a name."""
    pythons.installed("3.10")
    variables = {
        "PATH": f"{gpus.stand_in(folder / 'bin', 0)}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(Path.home()),
        **{name: value for name, value in os.environ.items() if name in ("PYENV_ROOT", "TMPDIR")},
        **NO_PYTHON_DOWNLOADS,
        "UV_NO_CONFIG": "1",
        "UV_DEFAULT_INDEX": index.url,
        "FIRSTBAD_TORCH_INDEX": NOWHERE,
        "FIRSTBAD_NGC_REGISTRY": NOWHERE,
        "DOCKER_HOST": f"unix://{folder}/no-engine.sock",
        "FIRSTBAD_CACHE": str(folder / "cache"),
        "FIRSTBAD_STORE": str(folder / "store"),
    }

    def firstbad(words, code=0, where="work"):
        command = [sys.executable, "-m", "orchestrator", *words.split()]
        done = subprocess.run(command, cwd=folder / where, env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stderr + done.stdout
        return done.stdout

    def search(words, **more):
        command, rest = words.split(" ", 1)
        return json.loads(firstbad(f"{command} --json {rest}", **more))["id"]

    def write(where, files):
        (folder / where).mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / where / name).write_text(text)

    def bounds(name, needs, code):
        project = pyproject(needs, name=name).replace(">=3.11", ">=3.10")
        check = f"import {needs[0].partition('>')[0]} as used\nused.work()\n"
        write(name, {"pyproject.toml": project, "check.py": check})
        return search("bounds -- python check.py", code=code, where=name)

    write("work", FILES)
    first_releases(index)
    firstbad("run nightly.toml")
    later_releases(index)
    said = {"night": firstbad("run nightly.toml --fail-on new --bisect-new", code=1)}
    said["blame"] = search("blame late.py --with lib --good 2024-04-15")
    said["other blame"] = search("blame late.py --with lib --good 2024-05-15")
    said["plot"] = search("bisect loss.py -p lib --good 1.1 --bad 1.3 --compare output")
    said["map"] = search("bisect -p lib>=1.3,<1.5 -p other<1.2 -- python -m unittest")
    said["untrue"] = bounds("alpha", ["base>=1.0"], 1)
    said["beta"] = bounds("beta", ["base>=1.0"], 1)
    said["corrected"] = bounds("alpha", ["base>=1.1", "torch"], 0)
    said["show"] = firstbad(f"show {said['blame']}")
    said["markdown"] = firstbad("report --format markdown")
    firstbad(f"report --with-logs --url {ADDRESS} --out ../site")
    return said
