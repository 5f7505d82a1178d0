"""One real probe, run in an environment that exists already."""

import sys
from pathlib import Path

from orchestrator.envs.prefix import Existing
from orchestrator.model.checks import Scope
from orchestrator.model.lock import Lock
from orchestrator.model.recipe import Launch
from orchestrator.probe.execute import execute
from orchestrator.probe.workspace import Order, Share
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

SCRIPT = """\
import builtins, os, unittest
class Sums(unittest.TestCase):
    def test_custom(self): raise ValueError(hasattr(builtins, "CUSTOMISED"))
    def test_fine(self): pass
unittest.main(testRunner=unittest.TextTestRunner(open(os.devnull, "w")))
"""
"""This script prints nothing, so only the agent can tell what its tests did."""


def probe(folder, command, files, scope=None, *, python=sys.executable, secrets=None, env=None, **launch):
    """Run a shell command among these files. pytest loads only the plugins that the command names."""
    for name, text in files.items():
        (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "files" / name).write_text(text)
    snapshots = Snapshots(folder / "cache")
    snapshot = snapshots.add({name: folder / "files" / name for name in files})
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
    launch = Launch(
        "case", snapshot, None, ("sh", "-c", command), variables=variables, scope=scope or Scope(), **launch
    )
    order = Order(Lock("", "", ()), launch, secrets or {})
    return execute(order, Existing(Path(python), folder), Share(), snapshots, Watch())


def run_in(checks):
    """Return the tests and subtests that passed."""
    return checks.passed - checks.groups


def errors(checks):
    return {name: error.text for name, error in checks.failed.items()}
