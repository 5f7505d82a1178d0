"""This assembles the result of an upgrade from what its search found."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.newest_passing import NewestPassing, Pin
from orchestrator.investigate.trials import TrialResult
from orchestrator.investigate.undoing import passes
from orchestrator.model import specifiers
from orchestrator.model.finding import Finding
from orchestrator.model.lock import moves
from orchestrator.model.observation import FailedBuild
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few, listed
from orchestrator.model.upgrade import HeldBack, Upgrade
from orchestrator.model.versions import as_version


def upgrade_of(
    found: NewestPassing,
    files: Sequence[Path],
    blame: Finding | None,
    unbuilt: Sequence[FailedBuild] = (),
    limited: Sequence[HeldBack] = (),
) -> Upgrade:
    case, old = found.before.cell.case, found.before.probe.lock
    result = Upgrade(
        case.name,
        shlex.join([*filter(None, [case.script]), *case.command]),
        old.python if old else "",
        tuple(files),
        finding=blame.id if blame else None,
    )
    if not (old and found.final and passes(found.final) and (new := found.final.probe.lock)):
        return _without_a_set(result, found, blame)
    assert found.newest
    final, checks = releases_in(new), found.final.observation.checks
    newest = releases_in(found.newest.probe.lock) if found.newest.probe.lock else {}
    pins = {pin.name: pin for pin in found.pins}
    behind = [name for name in final if name in newest and _is_older(final[name], newest[name])]
    held = [_held_back(name, final[name], newest[name], pins) for name in behind]
    for name in sorted({one.name for one in unbuilt}.intersection(final).difference(behind)):
        newer = [one for one in unbuilt if one.name == name and _is_older(final[name], one.version or "")]
        held += [_unbuilt(final[name], newer)] if newer else []
    named = {package.name for package in held}
    held += [package for package in limited if package.name in final.keys() - named]
    failing = {pin.name: pin.failing for pin in found.pins}
    return replace(
        result,
        upgraded=tuple(move for move in moves(old, new) if old.get(move.name) or new.get(move.name)),
        held_back=tuple(sorted(held, key=lambda one: one.first_bad is None)),
        constraints=tuple(
            specifiers.pin(name, version, failing.get(name, ())) for name, version in final.items()
        ),
        tests=len(checks.passed - checks.groups),
        notes=tuple(_notes(found)),
    )


def failing_already(before: TrialResult, files: Sequence[Path]) -> str:
    """Say why an upgrade cannot start, and what to do about that."""
    lock, probe = listed([file.name for file in files]), before.probe
    if probe.outcome is Outcome.UNINSTALLABLE:
        return f"{lock} cannot be installed as it is: {probe.summary} Try another --python, or mend the lock."
    tests = [name for name in before.observation.failures if name]
    cure = f"Mend {first_few(tests, 3)}, or leave that out of the command" if tests else "Mend that first"
    return (
        f"The command fails before any upgrade, with {lock} as it is: {probe.summary.rstrip('.')}. {cure}. "
        f"If it lacks a package, add that with --group, --extra or --with. `firstbad show {probe.id[:8]}` has the log."
    )


def _without_a_set(result: Upgrade, found: NewestPassing, blame: Finding | None) -> Upgrade:
    last = (found.final or found.newest or found.before).probe
    if not found.final and blame:
        reason = f"The newest versions fail, and holding some back did not help. {blame.reason}".strip()
        return replace(result, reason=reason, incomplete=blame.incomplete)
    what = "The final set" if found.final else "The newest set" if found.newest else "The lock"
    reason = f"{what} {'fails' if last.outcome is Outcome.FAIL else 'could not be tested'}: {last.summary}"
    return replace(result, reason=reason, incomplete=not last.outcome.measured)


def _held_back(name: str, version: str, newest: str, pins: dict[str, Pin]) -> HeldBack:
    held, pin = HeldBack(name, version, newest), pins.get(name)
    if not pin:
        return replace(held, reason=f"It has to fit {listed(list(pins)) or 'the rest of the lock'}.")
    held = replace(held, not_run=pin.not_run)
    if not pin.failing:
        return replace(held, reason="No newer release that was tried can be installed with the rest.")
    first_bad, (lead, *_) = next(iter(pin.failing.items()))
    tests = tuple(dict.fromkeys(one.check for each in pin.failing.values() for one in each if one.check))
    harm = f"breaks {f'the build of {lead.build}' if lead.build else lead.check or 'the command'}"
    company = f" together with the new {listed(pin.together)}" if pin.together else ""
    more = f" The newer releases break {len(tests):,} tests in all." if len(tests) > 1 else ""
    reason = f"{first_bad} {'does not build' if lead.build == name else harm}{company}.{more}"
    return replace(
        held, first_bad=first_bad, tests=tests, error=lead.error.text if lead.error else "", reason=reason
    )


def _unbuilt(version: str, builds: Sequence[FailedBuild]) -> HeldBack:
    """The builds come newest first, as the resolver met them."""
    newest, first = builds[0], builds[-1]
    reason = f"{first.version} does not build."
    return HeldBack(
        first.name, version, newest.version or "", first.version, error=first.error.text, reason=reason
    )


def _notes(found: NewestPassing) -> Iterator[str]:
    assert found.final and found.newest
    before, after = found.before.observation.checks, found.final.observation.checks
    if skipped := sorted(before.passed & after.skipped):
        yield f"These passed before the upgrade, and are skipped after it: {first_few(skipped, 3)}."
    if found.before.probe.repeat or found.final.probe.repeat or (found.blame and not found.pins):
        yield "The same environment both passed and failed, so a test is flaky."


def _is_older(first: str, second: str) -> bool:
    old, new = as_version(first), as_version(second)
    return bool(old and new and old < new)
