"""This turns remarks, reasons and doubts into sentences."""

from string import Formatter
from typing import Any

from orchestrator.investigate.mixed_locks import VARIABLE
from orchestrator.investigate.remarks import Remark
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.phrases import counted, first_few, listed
from orchestrator.model.signature import of_tests
from orchestrator.report.findings.sentences import DOUBTS, REASONS, REMARKS
from orchestrator.report.wording import abbreviated, axis_title
from orchestrator.search.oracle import Doubt, judge


def sentence(remark: Remark) -> str:
    return _Prose().format(REMARKS[remark.topic], **remark.facts)


def why_unanswered(found: Bisected) -> str:
    """Say why a bisection has no answer. Return nothing if it has one."""
    conclusion, bisection = found.conclusion, found.bisection
    if found.descent.reason:
        return sentence(found.descent.reason)
    if not conclusion.reason:
        return ""
    good, bad = (f"{bisection.axis.name} {found.value(at or 0)}" for at in (bisection.good, bisection.bad))
    reason = REASONS[conclusion.reason].format(good=good, bad=bad)
    if conclusion.obstacle:
        reason += f" In the way: {in_the_way(conclusion.symptom, conclusion.obstacle)}"
    return abbreviated(reason)


def in_the_way(symptom: Symptom, seen: Observation) -> str:
    """Say what a run showed in place of a pass, starting with its outcome if that is not a failure."""
    text = shown(symptom, seen)
    if judge(symptom, seen).error or seen.signature:
        return text
    return f"{'skip' if seen.outcome.measured else seen.outcome}: {text}"


def shown(symptom: Symptom, seen: Observation) -> str:
    """Say what a run showed of a symptom's check."""
    judgement = judge(symptom, seen)
    if judgement.error:
        own = symptom.check and judgement.doubt is not Doubt.HIDDEN
        return (of_tests({symptom.check: judgement.error}) if own else judgement.error).text
    if judgement.doubt in DOUBTS:
        return DOUBTS[judgement.doubt].format(check=symptom.check)
    return seen.signature.text if seen.signature else seen.reason


def plain_name(difference: str) -> str:
    return difference.removeprefix(VARIABLE)


class _Prose(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec:
            case "and":
                return abbreviated(listed(value))
            case "few":
                return abbreviated(first_few(value))
            case "names":
                return listed(sorted(map(plain_name, value)))
            case "all":
                return " ".join(map(sentence, value))
            case "axis":
                return axis_title(value) if value == "python" else str(value)
            case "seen":
                return shown(*value)
            case "aside":
                return shown(*value).rstrip(".")
            case "why":
                return why_unanswered(value)
        if format_spec.startswith("#"):
            return counted(value, format_spec[1:])
        if isinstance(value, Remark):
            return sentence(value)
        return "" if value is None else format(value, format_spec)
