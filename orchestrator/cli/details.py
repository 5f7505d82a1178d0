"""Print all that is stored about one probe or one finding."""

import shlex
from typing import TYPE_CHECKING

import click

from orchestrator.cli.answers import say_finding
from orchestrator.cli.terminal import outcome_text, plain, say, say_facts, say_json, say_table
from orchestrator.model.cell import describe
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import abbreviated
from orchestrator.model.probe import Probe
from orchestrator.report.formats.json_objects import finding_json, probe_json
from orchestrator.report.text.findings import with_advice
from orchestrator.report.text.reproduction import reproducer_files, reproduction, sides_of
from orchestrator.store.store import Store

if TYPE_CHECKING:
    from orchestrator.api.verify import Verified

LOG_LINES = 30


def say_probe(probe: Probe, log: str) -> None:
    say(outcome_text(probe.outcome) + plain(f"  {probe.case}  {describe(probe.cell)}".rstrip(), "bold"))
    lock, launch = probe.lock, probe.launch
    facts = {
        "failure" if probe.signature else "reason": probe.summary,
        "id": probe.id,
        "ran": f"{probe.started:%Y-%m-%d %H:%M} UTC, for {probe.seconds:.1f} s",
        "host": f"{probe.host} ({probe.kind})",
        "command": launch
        and shlex.join([*([launch.launcher, launch.script] if launch.script else []), *launch.command]),
        "variables": launch and " ".join(f"{name}={value}" for name, value in launch.variables.items()),
        "Python": lock and lock.python,
        "image": lock and lock.image and f"{lock.image.reference} ({lock.image.digest})",
        "torch build": lock and lock.cuda,
        "CUDA toolkit": probe.toolkit,
        "as of": lock and lock.as_of and f"{lock.as_of:%Y-%m-%d %H:%M} UTC",
        "overridden": lock and ", ".join(lock.overridden),
        "warning": " ".join(probe.warnings),
    }
    say_facts((label, text) for label, text in facts.items() if isinstance(text, str) and text)
    if probe.signature and probe.signature.frames:
        say("\nFailing stack", "bold")
        say_table(
            [
                (plain(frame.distribution or "", "dim"), f"{frame.path}:{frame.line}", frame.function)
                for frame in probe.signature.frames
            ]
        )
    if lock and lock.distributions:
        say("\nLock", "bold")
        say_table(
            [
                (
                    dist.name,
                    dist.version,
                    plain(dist.hash[:12], "dim"),
                    plain(f"{dist.filename or dist.kind} {dist.build}", "dim"),
                )
                for dist in lock.distributions
            ]
        )
    if lines := log.rstrip().splitlines():
        more = (
            f" (`firstbad show {probe.id[:8]} --log` has all {len(lines)})" if len(lines) > LOG_LINES else ""
        )
        say(f"\nLog{more}", "bold")
        say("\n".join(lines[-LOG_LINES:]))


def say_evidence(store: Store, finding: Finding) -> None:
    say_finding(finding)
    say("\nProbes, in order", "bold")
    probes = [(step, store.probe(step.probe)) for step in finding.steps]
    say_table(
        [
            (
                plain(probe.id[:8], "dim"),
                step.phase,
                abbreviated(step.value),
                outcome_text(probe.outcome),
                plain(probe.summary[:120], "dim"),
            )
            for step, probe in probes
        ]
    )
    if finding.moved:
        say("\nFrom the passing lock to the failing one", "bold")
        say_table([(str(move),) for move in finding.moved])
    for change in finding.changes:
        say(f"\n{change.function} in {change.path}", "bold")
        _say_diff(change.diff)
    for removal in with_advice(finding, store.log).removals:
        say(f"\n{removal.name} was removed from {removal.path}", "bold")
        _say_diff(removal.diff)
        if removal.advice:
            say(f"{removal.release} warns: {removal.advice}", "bold")
    _say_reproduction(store, finding)


def _say_reproduction(store: Store, finding: Finding) -> None:
    """Print the commands for both sides, as one piece that a shell can read."""
    good, bad = sides_of(finding, store.probe)
    is_script = bool(bad and bad.launch and bad.launch.script)
    repeat = reproduction(finding, good, bad, reproducer_files(bad, with_project=is_script))
    if repeat and repeat.sides:
        say("\nTo reproduce it without firstbad", "bold")
        click.echo("\n".join(filter(None, [f"# {repeat.where}", repeat.saving])))
        for side in repeat.sides:
            about = " ".join(f"{side.title}. {side.remark}".split())
            click.echo(f"\n# {about}\n{side.script}")


def _say_diff(diff: str) -> None:
    for line in diff.splitlines():
        say(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], ""))


def say_verified(verified: "Verified", *, as_json: bool) -> None:
    finding, sides = verified.finding, {"good": verified.good, "bad": verified.bad}
    if as_json:
        outcomes = {
            side: {"outcome": probe.outcome.value, "probe": probe.id, "detail": probe.summary or None}
            for side, probe in sides.items()
        }
        notes = {
            "notes": list(map(str, verified.notes)),
            "note_codes": [note.code for note in verified.notes],
        }
        fields = {"finding": finding.id, "passed": verified.passed, **outcomes, **notes, "unfinished": False}
        say_json(fields, sides.values())
        return
    failing = [side for side, probe in sides.items() if probe.outcome is not Outcome.PASS]
    headlines = "Your code passes on both sides.", f"Your code does not pass on the {''.join(failing)} side."
    say((*headlines, "Your code passes on neither side.")[len(failing)], "bold")
    names = [culprit.name for culprit in finding.culprits] or [finding.axis or ""]
    rows = []
    for side, probe in sides.items():
        versions = (probe.lock.versions if probe.lock else {}) | probe.cell
        label = describe({name: versions[name] for name in names if name in versions})
        rows.append((plain(side, "dim"), label, outcome_text(probe.outcome), probe.summary))
    say_table(rows)
    logs = "    ".join(f"firstbad show {sides[side].id[:8]}" for side in failing)
    say_facts([*(("note", note.text) for note in verified.notes), *([("look closer", logs)] if logs else [])])


def say_as_json(store: Store, finding: Finding | None, probe: Probe | None) -> None:
    if finding:
        say_json(
            finding_json(with_advice(finding, store.log)),
            map(store.probe, dict.fromkeys(step.probe for step in finding.steps)),
        )
    elif probe:
        files = [
            {"name": dist.name, "version": dist.version, "file": dist.filename, "hash": dist.hash}
            for dist in (probe.lock.distributions if probe.lock else ())
        ]
        lock = probe.lock and {"python": probe.lock.python, "cuda": probe.lock.cuda, "distributions": files}
        say_json({**probe_json(probe), "lock": lock, "log": store.log(probe.id)}, [probe])
