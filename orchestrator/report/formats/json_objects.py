"""Findings, probes and cells as the objects of the JSON output. Nothing here scrubs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from orchestrator.matrix.compare import Comparison, Shift
from orchestrator.model.finding import UNCODED, Culprit, ExplainedFailure, Finding, PairMap
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Compared, Quantity, ValueShift
from orchestrator.model.run import Entry
from orchestrator.report.text.bounds import bound_json
from orchestrator.report.text.findings import headline


def probe_json(probe: Probe) -> dict[str, Any]:
    return {
        "id": probe.id,
        "case": probe.case,
        "cell": dict(probe.cell),
        "outcome": probe.outcome.value,
        "signature": probe.signature.text if probe.signature else None,
        "reused": probe.reused,
        "seconds": round(probe.seconds, 3),
        "reason": probe.reason or None,
        "host": probe.host or None,
    }


def entry_json(entry: Entry) -> dict[str, Any]:
    """Describe a cell. Its `outcome` is None if it was not run."""
    probe = entry.probe
    signature = probe.signature if probe else None
    return {
        "case": entry.case,
        "cell": dict(entry.cell),
        "outcome": probe.outcome.value if probe else None,
        "signature": signature.text if signature else None,
        "mark": signature.mark if signature else None,
        "tests": list(signature.tests) if signature else [],
        "reason": (probe.reason or None) if probe else None,
        "declared": entry.declared,
        "known": entry.known,
        "remark": entry.remark or None,
        "flaky": entry.flaky,
        "stale": entry.stale,
        "overridden": list(probe.lock.overridden) if probe and probe.lock else [],
        "probe": probe.id if probe else None,
        "measured": probe.started.isoformat() if probe else None,
        "seconds": round(probe.seconds, 3) if probe else None,
        "host": (probe.host or None) if probe else None,
        "host_kind": str(probe.kind) if probe and probe.kind else None,
    }


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {kind: [_shift_json(shift) for shift in shifts] for kind, shifts in vars(comparison).items()}


def finding_json(finding: Finding) -> dict[str, Any]:
    """Describe a finding. The keys of a bisection and of a blame are both always there."""
    return {
        "id": finding.id,
        "case": finding.case,
        "result": finding.result.value,
        "headline": headline(finding),
        "reason": finding.reason or None,
        "incomplete": finding.incomplete,
        "axis": finding.axis,
        "last_good": finding.last_good,
        "first_bad": finding.first_bad,
        "last_bad": finding.last_bad,
        "first_fixed": finding.first_fixed,
        "untested": list(finding.untested),
        "signature": finding.signature.text if finding.signature else None,
        "mark": finding.signature.mark if finding.signature else None,
        "culprit": finding.culprit,
        "commit": finding.commit,
        "commit_title": finding.commit_title or None,
        "commit_range": list(finding.commit_range),
        "repository": finding.repository,
        "constraint": finding.constraint,
        "ways_out": list(finding.ways_out),
        "not_run": {way: list(values) for way, values in finding.not_run.items()},
        "confidence": finding.confidence,
        "culprits": list(map(_culprit, finding.culprits)),
        "companions": list(finding.companions),
        "constraints": list(finding.constraints),
        "values": list(finding.values),
        "yanked": list(finding.yanked),
        "steps": [asdict(step) | {"mark": step.mark.value} for step in finding.steps],
        "stretches": [asdict(stretch) for stretch in finding.stretches],
        "windows": [asdict(window) for window in finding.windows],
        "good_probe": finding.good_probe,
        "bad_probe": finding.bad_probe,
        "held": dict(finding.held),
        "moved": [asdict(move) for move in finding.moved],
        "changes": [asdict(change) for change in finding.changes],
        "removals": [asdict(removal) for removal in finding.removals],
        "policy": finding.policy,
        "notes": list(finding.notes),
        "note_codes": list(finding.note_codes) or [UNCODED] * len(finding.notes),
        "unfinished": finding.unfinished,
        "matrix": finding.matrix,
        "created": finding.created.isoformat(),
        "failures": [_cause_json(cause) for cause in finding.failures],
        "already_failing": list(finding.already_failing),
        "project": (finding.project.name or None) if finding.project else None,
        "bounds": [bound_json(bound) for bound in finding.bounds],
        "frontier": _frontier(finding.pairs) if finding.pairs else [],
        **_compared_json(finding.compared),
    }


def _compared_json(compared: Compared | None) -> dict[str, Any]:
    if not compared:
        return {"compare": None, "shifts": [], "first_module": None, "parting": None, "noise": None}
    about = compared.main.difference if compared.main else compared.ends
    return {
        "compare": str(compared.quantity),
        "shifts": [_value_shift_json(shift, compared.quantity) for shift in compared.shifts],
        "first_module": compared.first_module,
        "parting": asdict(compared.parting) if compared.parting else None,
        "noise": {
            "deviation": about.noise if about else 0.0,
            "runs": about.runs if about else None,
            "ignored": list(compared.ignored),
        },
    }


def _value_shift_json(shift: ValueShift, quantity: Quantity) -> dict[str, Any]:
    found = shift.difference
    is_number = quantity.kind not in ("output", "file") and found.old is not None
    return {
        "name": shift.name,
        "last_good": shift.last_good,
        "first_bad": shift.first_bad,
        "kind": found.kind,
        "before": found.old if is_number else found.before,
        "after": found.new if is_number else found.after,
        "size": found.size,
        "culprit": shift.culprit,
    }


def _cause_json(cause: ExplainedFailure) -> dict[str, Any]:
    return {
        "tests": list(cause.tests),
        "signature": cause.signature.text,
        "result": cause.result.value,
        "last_good": cause.last_good,
        "first_bad": cause.first_bad,
        "last_bad": cause.last_bad,
        "first_fixed": cause.first_fixed,
        "culprits": list(map(_culprit, cause.culprits)),
        "reason": cause.reason or None,
        "confidence": cause.confidence,
    }


def _frontier(pairs: PairMap) -> list[dict[str, Any]]:
    edges = [asdict(edge) for edge in pairs.frontier()]
    return [{"with": {pairs.second: edge.pop("beside")}, **edge} for edge in edges]


def _shift_json(shift: Shift) -> dict[str, Any]:
    return {
        "before": entry_json(shift.before) if shift.before else None,
        "after": entry_json(shift.after),
        "neighbour": entry_json(shift.neighbour) if shift.neighbour else None,
        "moves": [asdict(move) for move in shift.moves],
    }


def hosts_json(reasons: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"host": host, "reason": reason} for host, reason in reasons.items()]


def _culprit(culprit: Culprit) -> dict[str, Any]:
    return {key: value for key, value in asdict(culprit).items() if value or key != "builds"}
