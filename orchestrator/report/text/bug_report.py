"""A bug report that is ready to paste into a project's tracker."""

from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.model.phrases import first_few
from orchestrator.model.probe import Probe
from orchestrator.report.scrub import ELIDED, Scrubber
from orchestrator.report.text import markup
from orchestrator.report.text.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.text.findings import CAUSE_HEADINGS, causes, dated, facts, headline
from orchestrator.report.text.reproduction import ReproducerFiles, Reproduction, language_of, reproduction

MOST_TESTS = 20


def bug_report(
    finding: Finding | None, probe: Probe | None, files: ReproducerFiles | None, good: Probe | None = None
) -> str:
    """Return the report. `probe` is the failing one, and `files` are those of its reproducer."""
    finding = finding and dated(finding)
    repeat = reproduction(finding, good, probe, files)
    finding, probe = Scrubber(filter(None, [good, probe])).value((finding, probe))
    return "\n\n".join(_parts(finding, probe, repeat)) + "\n"


def _to_reproduce(repeat: Reproduction) -> Iterator[str]:
    for name, text in repeat.files.items():
        yield f"### Reproducer: {markup.code(name)}"
        yield markup.fenced(text, language_of(name))
    if not repeat.sides:
        return
    yield "### To reproduce"
    if repeat.left_out:
        others = first_few([markup.code(path) for path in repeat.left_out])
        yield f"Run this in a copy of the project. Its other files are not shown here: {others}."
    elif repeat.files:
        yield "Save the code above under its names in an empty folder, and run this there."
    for side in reversed(repeat.sides):
        yield f"**{markup.plain(side.title)}.** {markup.plain(side.remark)}"
        yield markup.fenced(side.script, "sh")


def _parts(finding: Finding | None, probe: Probe | None, repeat: Reproduction | None) -> Iterator[str]:
    if finding:
        yield f"## {markup.plain(headline(finding))}"
        if rows := causes(finding):
            yield markup.table(
                CAUSE_HEADINGS, ([markup.code(text) if text else "" for text in row] for row in rows)
            )
        if finding.bounds:
            yield markup.table(
                BOUND_HEADINGS, ([*map(markup.plain, row)] for row in bound_rows(finding.bounds))
            )
        yield "\n".join(f"- **{label}:** {markup.code(text)}" for label, text in facts(finding))
        yield from map(markup.prose, finding.notes)
    elif probe:
        yield f"## {markup.plain(probe.case)}: {probe.outcome}"
    if probe and probe.signature:
        stack = [f"{frame.path}:{frame.line} in {frame.function}" for frame in probe.signature.frames[-12:]]
        yield "### Error"
        error = (probe.signature.printed or probe.signature.text).replace(
            f"{ELIDED}site-packages/", "site-packages/"
        )
        yield markup.fenced("\n".join([*stack, error]))
        if tests := probe.signature.tests:
            more = [f"and {len(tests) - MOST_TESTS:,} more"] if len(tests) > MOST_TESTS else []
            yield "### Failing tests"
            yield markup.fenced("\n".join([*tests[:MOST_TESTS], *more]))
    yield from _to_reproduce(repeat) if repeat else ()
    if finding and finding.moved:
        yield "### What differs between the passing and the failing environment"
        moved = ((move.name, move.before or "absent", move.after or "absent") for move in finding.moved)
        yield markup.table(("", "passes", "fails"), moved)
    for change in finding.changes if finding else ():
        summary = f"{markup.code(change.function)} changed, in {markup.code(change.path)}"
        yield f"<details><summary>\n\n{summary}\n\n</summary>"
        yield markup.fenced(change.diff, "diff")
        yield "</details>"
    if probe and probe.lock:
        yield f"Python {probe.lock.python} on {probe.kind}. Found with firstbad."
