"""Bisecting the releases of one culprit, inside the smallest failing mix."""

from collections.abc import Collection, Set
from dataclasses import replace

from orchestrator.jobs.bisecting.bisection import Bisection, Search, conduct
from orchestrator.jobs.bisecting.mixes import VARIABLE, Mixes, loosened, same_failure
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Culprit, Finding, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.versions import as_version
from orchestrator.runner.axes import axis_for
from orchestrator.runner.runner import Runner


def bisect_releases(
    runner: Runner,
    machine: Machine,
    mixes: Mixes,
    mix: Set[str],
    culprit: Culprit,
    *,
    others: Collection[str],
    tied: bool,
) -> list[Finding]:
    """Each attempt, the most telling one last. `others` are the culprits that stay as they are.

    One attempt moves the culprit alone, and one lets the resolver move what each release needs.
    `tied` says that the first is unlikely to work.
    """
    names = _ends(culprit)
    lock = mixes.probe(mix).lock
    if not names or not lock:
        return []
    alone = mixes.cell(mix)
    try:
        axis = axis_for(runner, alone, culprit.name, names)
        good, bad = map(axis.index, names)
    except BadInput:
        return []
    if good == bad:
        return []
    runner.note(f"Bisecting {culprit.name} from {names[0]} to {names[1]}.")
    attempts = [
        (alone, Search(as_of="today", fix=False)),
        (loosened(replace(alone, as_of=None), lock, others), Search(fix=False)),
    ]
    found = []
    for base, search in reversed(attempts) if tied or mixes.is_pinned(culprit.name) else attempts:
        # Halving takes the fewest environments, and so the fewest downloads. Repeats still run side by side.
        finding = conduct(runner, Bisection(base, axis, good, bad, machine), search, slots=1)
        if not same_failure(finding.signature, mixes.target, alone.case.expect):
            finding = replace(finding, result=Verdict.INCONCLUSIVE)
        found.append(finding)
        if finding.result is Verdict.FOUND and finding.culprit:
            return found
    return sorted(found, key=lambda one: (one.result.answered, -len(one.untested)))


def _ends(culprit: Culprit) -> list[str]:
    good, bad = (as_version(value or "") for value in (culprit.good, culprit.bad))
    if culprit.name.startswith(VARIABLE) or culprit.name == "image" or not (good and bad):
        return []
    if culprit.name == "python" and good.minor != bad.minor:
        return [f"{end.major}.{end.minor}" for end in (good, bad)]
    return [good.public, bad.public]
