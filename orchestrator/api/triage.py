"""`firstbad triage`: from the text of a bug report to a case and a request."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from orchestrator.api.asking import Request
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.probe.logs.root import root_failure
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.triage import triage_question
from orchestrator.spec.case import read_case
from orchestrator.spec.issues.report import MAX_BYTES, Report, read_report
from orchestrator.spec.text import read_text


def report_in(path: Path, packages: Sequence[str] = ()) -> Report:
    return read_report(read_text(path, MAX_BYTES), root_failure, packages)


def case_from(report: Report, folder: Path) -> Case:
    """Return the report's case, kept in an empty folder so that the code gets none of the user's files."""
    # A script may also take files from one folder up.
    path = folder / "case" / "reported.py"
    path.parent.mkdir()
    path.write_text(report.as_case(pinned=False), encoding="utf-8")
    return read_case(path)


def triage_request(
    report: Report, case: Case, held: Mapping[str, str], flaky: bool
) -> Request[Investigation]:
    return Request(
        Cell(case, dict(held)),
        lambda job, base: triage_question(job.context, base, report),
        flaky=flaky,
        sides=("before the report", "the report"),
    )


def write_case(report: Report, name: str) -> Path:
    """Write what was found into the working folder, replacing nothing, under a name that nothing will import."""
    text = report.as_case(pinned=True).encode()
    stem = "-".join(["case", *re.findall("[A-Za-z0-9]+", name[:80])])
    paths = (Path(f"{stem}-{number}.py" if number > 1 else f"{stem}.py") for number in count(1))
    try:
        for path in paths:
            if not (path.exists() or path.is_symlink()):
                with path.open("xb") as file:
                    file.write(text)
            if path.is_file() and path.read_bytes() == text:
                break
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be written: {error.strerror}.") from None
    return path
