"""A stored probe with the right key may still be out of date. These rules say when it has to run again."""

import re
from pathlib import PurePosixPath

from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.probe.logs.cleaning import clean
from orchestrator.probe.logs.root import own_lines
from orchestrator.probe.logs.trouble import child_trouble, trouble
from orchestrator.probe.output import Output
from orchestrator.runner.placing import Plan
from orchestrator.spec.files import project_name
from orchestrator.store.store import Store

RULES = 1
"""Every new probe is marked with this. Raise it when a change of rules makes earlier verdicts doubtful."""

# A version may be to blame for these, so they are failures. But the key does not cover what would mend them.
_ABOUT_THE_HOST = re.compile(
    r"cannot open shared object file|version `\w+_[\d.]+' not found|Library not loaded|PermissionError"
    r"|Permission denied|Read-only file system|No such file or directory: '/|Connection refused"
)
_DIRECT = re.compile(r"python[\d.]*|pytest|torchrun|accelerate|deepspeed")
"""The first release made sure that these came from the environment, when they began a command."""
_KEEP_CACHES = ("datasets", "evaluate")
"""The first release let all versions of these share what they had computed under HF_HOME."""


def still_holds(probe: Probe, plan: Plan, store: Store) -> bool:
    """Return whether a probe of an earlier job can stand for a run of this plan."""
    if plan.refusal or not plan.lock:
        return True  # It has just been refused again, in the same words.
    # A skip or a failed build often comes from what the host lacks, and any change there may mend that.
    if not probe.outcome.measured:
        return False
    if set(probe.shadowed) & set(plan.cell.subjects):
        return False
    if probe.signature and _is_about_the_host(probe, plan, store):
        return False
    return probe.rules > 0 or _holds_under_new_rules(probe, plan, plan.lock, store)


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


def _holds_under_new_rules(probe: Probe, plan: Plan, lock: Lock, store: Store) -> bool:
    """Return whether none of the first release's blind spots can have touched this probe."""
    launch = plan.launch
    if probe.signature and probe.signature.kind == "timeout":
        return False  # Time spent suspended was counted.
    if not launch.script and not _is_direct(launch.command):
        return False  # A shell, a script or a runner may have left the environment, or hidden an exit code.
    root, subjects = plan.cell.case.root, plan.cell.subjects
    if project_name(root) in subjects or any((root / name.replace("-", "_")).is_dir() for name in subjects):
        return False  # A checkout may have been imported in place of the package.
    if any(name in lock.versions for name in _KEEP_CACHES):
        return False
    if launch.pass_on or launch.fail_on_text:
        output = Output(launch.pass_on, launch.fail_on_text)
        output.feed(store.log(probe.id).encode())
        if probe.outcome is Outcome.PASS:
            return output.passed or not launch.pass_on
        return output.failing_line is not None or not launch.fail_on_text
    return True


def _is_direct(command: tuple[str, ...]) -> bool:
    makes_environments = command[1:3] in (("-m", "tox"), ("-m", "nox"), ("-m", "uv"))
    return bool(_DIRECT.fullmatch(PurePosixPath(command[0]).name)) and not makes_environments
