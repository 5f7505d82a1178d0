"""What was read from a bug report, and the questions for its reporter."""

from collections.abc import Iterator, Mapping

from orchestrator.model.finding import Finding, Verdict
from orchestrator.model.phrases import first_few, listed
from orchestrator.report.text import markup
from orchestrator.spec.issues.report import Report

_LACKS = {
    "code": "code to run",
    "error": "error",
    "versions": "versions of the packages that fail",
    "packages": "package for some of its imports",
}
_ASK_FREEZE = "What do `python --version` and `pip freeze` print where it fails?"
_ASK_WORKED = "Did it ever work? If so, with which versions, or when?"


def report_json(report: Report) -> dict[str, object]:
    return {
        "code": report.code or None,
        "error": report.error.text if report.error else None,
        "failed": report.failed,
        "worked": report.worked,
        "missing": report.missing,
    }


def report_facts(report: Report) -> Iterator[tuple[str, str]]:
    if report.error:
        yield "error", report.error.text
    if report.failed:
        yield "failed with", _versions(report.failed, report)
    if report.can_run and report.packages and report.failed.keys().isdisjoint(report.packages):
        yield "failed with", "no stated release, so the newest are tried"
    if report.worked:
        yield "worked with", _versions(report.worked, report)
    elif report.can_run:
        yield "worked with", "not stated, so earlier releases are tried"


def what_is_missing(report: Report) -> str:
    return f"The report has {listed([f'no {_LACKS[part]}' for part in report.missing])}."


def questions(report: Report, finding: Finding | None = None) -> list[str]:
    """Return what to ask the reporter, given what came of the search if there was one."""
    if finding and (finding.result.answered or finding.incomplete or finding.unfinished):
        return []
    modules = first_few([f"`{module}`" for module in report.unknown])
    asks = {
        "code": "Can you give a short script that shows it, with its imports and no files of your own?",
        "error": "What is the whole error, with its traceback? If there is none, can you add an `assert` that fails?",
        "versions": _ASK_FREEZE,
        "packages": f"Which package provides {modules}? If it is your own code, can you put it into the script?",
    }
    found = [asks[part] for part in report.missing]
    if finding and finding.result is not Verdict.NO_GOOD_VERSION:
        return [*found, "Does the script fail for you just as it stands, in an empty folder?", _ASK_FREEZE]
    return [*found, _ASK_WORKED] if finding or (not report.can_run and not report.worked) else found


def reply(report: Report, finding: Finding | None = None) -> str:
    """Return the questions in Markdown. With no search behind them, they follow what was understood."""
    parts = []
    if not finding:
        parts.append(f"## {markup.plain(what_is_missing(report))}")
        parts.append("\n".join(f"- **{label}:** {markup.code(text)}" for label, text in report_facts(report)))
    if asks := questions(report, finding):
        parts += ["### Questions", "\n".join(f"- {markup.prose(ask)}" for ask in asks)]
    return "\n\n".join(filter(None, parts))


def _versions(versions: Mapping[str, str], report: Report) -> str:
    names = sorted(versions, key=lambda name: (name not in report.packages, name != "python"))
    return first_few([f"{name} {versions[name]}" for name in names], 8)
