"""A user's project in the test's working folder, with a real lock."""

import json
import subprocess
import tomllib

from orchestrator.system import uv
from tests.rigs import wheels

FINE = "def work():\n    return 1\n"


def broken(message="the bug"):
    return f"def work():\n    raise ValueError({message!r})\n"


def publish(index, name, *sources, first=0, **details):
    """Publish 1.0, 1.1 and so on, a year apart. A source may be a dictionary of details."""
    for minor, source in enumerate(sources, first):
        own = source if isinstance(source, dict) else {"code": source}
        index.add(name, f"1.{minor}", **{"code": FINE, "uploaded": f"{2010 + minor}-06-01", **details, **own})


def pyproject(needs, more="", name="app"):
    """The text of a project that is not a package, which saves a build for each probe."""
    table = f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\n'
    return f"{table}dependencies = {json.dumps(needs)}\n{more}\n"


def write_package(firstbad, folder, name, needs=(), more="", code=""):
    files = wheels.project(name, "1.0", code, requires=needs)
    files["pyproject.toml"] += pyproject(list(needs), more, name)
    for path, text in files.items():
        firstbad.write(f"{folder}/{path}", text)


def suite_of(*names):
    """A unittest file with one test for each package. It needs no test runner from the index."""
    tests = (f"    def test_{name}(self):\n        import {name}\n        {name}.work()\n" for name in names)
    return "import unittest\nclass Test(unittest.TestCase):\n" + "".join(tests)


def uv_in(folder, *arguments):
    done = subprocess.run(
        [uv.binary(), *arguments[:1], "--no-cache", *arguments[1:]],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def locked_versions(folder):
    packages = tomllib.loads((folder / "uv.lock").read_text())["package"]
    found = {}
    for one in packages:
        if "registry" in one["source"]:
            found[one["name"]] = " ".join(filter(None, [found.get(one["name"]), one["version"]]))
    return found
