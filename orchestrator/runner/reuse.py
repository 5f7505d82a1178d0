"""A stored probe with the right key may still be out of date. These rules say when it has to run again."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath

from orchestrator.hosts.fleet import Fleet
from orchestrator.model.cell import Cell
from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Overlap, Probe
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Signature
from orchestrator.probe.inputs import as_input, is_newer, paths_in_file
from orchestrator.probe.logs.cleaning import clean
from orchestrator.probe.logs.exceptions import ECHO
from orchestrator.probe.logs.root import own_lines
from orchestrator.probe.logs.trouble import NO_COMMAND, child_trouble, trouble
from orchestrator.probe.output import Output
from orchestrator.runner.placing import REFUSALS, Plan
from orchestrator.spec.pyproject import project_name
from orchestrator.spec.unrun_tests import runner_needed
from orchestrator.store.store import Store
from orchestrator.system import folders, inherit
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

RULES = 3
"""Every new probe is marked with this. Raise it when a change of rules makes earlier verdicts doubtful."""

# A version may be to blame for these, so they are failures. But the key does not cover what would mend them.
_ABOUT_THE_HOST = re.compile(
    r"cannot open shared object file|version `\w+_[\d.]+' not found|Library not loaded|PermissionError"
    r"|Permission denied|Read-only file system|No such file or directory: '/|Connection refused"
    f"|{NO_COMMAND}"
)
_OF_RANKS_OR_GPUS = re.compile(r"ChildFailedError|exits with return code|CUDA error|CUDA out of memory")
_DIRECT = re.compile(r"python[\d.]*|pytest|torchrun|accelerate|deepspeed")
"""The first release made sure that these came from the environment, when they began a command."""
_KEEP_CACHES = ("datasets", "evaluate")
"""The first release let all versions of these share what they had computed under HF_HOME."""


class Reuse:
    """A judge of earlier jobs' probes. It looks at each input once, so that all of a job's probes agree."""

    def __init__(self, store: Store, snapshots: Snapshots, watch: Watch) -> None:
        self._store, self._snapshots, self._watch = store, snapshots, watch
        self._stamps: dict[str, dict[str, str]] = {}
        self._named = cache(self._inputs_named)

    def holds(self, probe: Probe, plan: Plan, fleet: Fleet) -> bool:
        """Return whether a probe of an earlier job can stand for a run of this plan."""
        if plan.refusal or not plan.lock:
            return True  # It has just been refused again, in the same words.
        # A skip or a failed build often comes from what the host lacks, and any change there may mend that.
        if not probe.outcome.measured:
            return False
        if set(probe.shadowed) & set(plan.cell.subjects) or hidden_subject(plan.cell, probe.overlaps):
            return False
        if probe.signature and _is_about_the_host(probe, plan, self._store):
            return False
        if probe.rules < 1 and not _holds_from_first_release(probe, plan, plan.lock, self._store):
            return False
        if (
            probe.rules < 3
            and probe.signature
            and _may_be_an_echo(probe.signature, self._store.log(probe.id))
        ):
            return False
        if probe.rules < 2:
            return self._holds_without_inputs(probe, plan.launch)
        files = {name: stamp for name, stamp in probe.inputs.items() if not name.startswith("$")}
        if probe.inputs != files | secret_stamps(plan.launch):
            return False
        machines = [machine for machine in fleet.machines() if machine.name == probe.host] if files else []
        machine = next(iter(machines), plan.machine)
        known = self._stamps.setdefault(machine.name, {})
        try:
            if unseen := sorted(files.keys() - known.keys()):
                known.update(fleet.stamps(machine, unseen, self._watch))
        except REFUSALS:
            return False
        return files.items() <= known.items()

    def _holds_without_inputs(self, probe: Probe, launch: Launch) -> bool:
        """Judge a probe from before inputs and exits were recorded, and when any exit with 0 was a pass."""
        if launch.secrets or not (launch.script or _is_direct(launch.command)):
            # A shell, a script or a runner may have left the environment, or hidden an exit code.
            return False
        if probe.signature and probe.signature.kind in ("exit", "timeout"):
            return False
        if launch.pass_on and probe.outcome is Outcome.PASS:
            return False  # Nothing says whether its tests were cut short.
        if launch.measure and " bytes left out]" in self._store.log(probe.id):
            return False  # A metric was read from the shortened log.
        files = self._snapshots.folder / launch.snapshot
        if probe.outcome is Outcome.PASS:
            checks, script = self._store.checks(probe.id), "".join(launch.command[1:2])
            if (
                checks.failed
                if checks
                else script.endswith(".py") and runner_needed(files / launch.folder / script)
            ):
                return False
        return not any(is_newer(name, probe.started.timestamp()) for name in self._named(files))

    def _inputs_named(self, files: Path) -> list[str]:
        paths = {path for name, _ in folders.walk(files) for path in paths_in_file(files / name)}
        return list(filter(None, map(as_input, paths)))


def hidden_subject(cell: Cell, overlaps: Iterable[Overlap]) -> Overlap | None:
    """Return an overlap that hides a package on the cell's axes. The values of a mix only label it."""
    tested = cell.packages.keys() if cell.frozen is None else cell.packages.keys() & cell.under_test
    return next((overlap for overlap in overlaps if overlap.hidden in tested), None)


def secret_stamps(launch: Launch) -> dict[str, str]:
    """Return a hash of each secret that a probe is given. It is salted and slow, as a password may be weak."""
    values = inherit.secrets_among(inherit.inherited(*inherit.HUB))
    values |= {name: os.environ.get(name, "") for name in launch.secrets}
    return {f"${name}": _slow_hash(value, launch.snapshot + name) for name, value in values.items()}


@cache
def _slow_hash(value: str, salt: str) -> str:
    return hashlib.scrypt(os.fsencode(value), salt=os.fsencode(salt), n=2**14, r=8, p=1, dklen=6).hex()


def _is_about_the_host(probe: Probe, plan: Plan, store: Store) -> bool:
    signature, expect = probe.signature, plan.launch.expect
    assert signature
    if expect and signature.matches(expect):
        return False
    if trouble(signature, expect) or _ABOUT_THE_HOST.search(signature.printed):
        return True
    if probe.rules and probe.launch and probe.launch.expect in (None, expect):
        return False
    # It was judged without a look at its children, or for a search that expected their trouble.
    said = [line.text for line in own_lines(clean(store.log(probe.id)))]
    return child_trouble(signature, said, expect) is not None


def _may_be_an_echo(failure: Signature, log: str) -> bool:
    """Return whether a failure is a hang, a rank's or a GPU's. Earlier rules took some of those for one another."""
    return failure.kind == "timeout" or bool(_OF_RANKS_OR_GPUS.search(log) or ECHO.search(log))


def _holds_from_first_release(probe: Probe, plan: Plan, lock: Lock, store: Store) -> bool:
    """Return whether none of the first release's blind spots can have touched this probe."""
    launch = plan.launch
    root, subjects = plan.cell.case.root, plan.cell.subjects
    if project_name(root) in subjects or any((root / name.replace("-", "_")).is_dir() for name in subjects):
        return False  # A checkout may have been imported in place of the package.
    if any(name in lock.versions for name in _KEEP_CACHES):
        return False
    if launch.fail_on_text and probe.outcome is not Outcome.PASS:
        output = Output(None, launch.fail_on_text)
        output.feed(store.log(probe.id).encode())
        return output.failing_line is not None
    return True


def _is_direct(command: tuple[str, ...]) -> bool:
    makes_environments = command[1:3] in (("-m", "tox"), ("-m", "nox"), ("-m", "uv"))
    return bool(_DIRECT.fullmatch(PurePosixPath(command[0]).name)) and not makes_environments
