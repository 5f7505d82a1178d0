"""This writes a bug report that is ready to paste into a project's tracker."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.model.finding import Finding
from orchestrator.model.phrases import first_few
from orchestrator.model.probe import Probe
from orchestrator.report import markup
from orchestrator.report.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.literals import HIDDEN
from orchestrator.report.local_paths import ELIDED
from orchestrator.report.plain_command import plain_command
from orchestrator.report.reproducer_files import ReproducerFiles, language_of
from orchestrator.report.scrub import Scrubber
from orchestrator.report.wording import CAUSE_HEADINGS, causes, facts, headline

MOST_TESTS = 20


def bug_report(finding: Finding | None, probe: Probe | None, files: ReproducerFiles) -> str:
    """Return the report. `probe` is the failing one, and `files` are those of its reproducer."""
    scrubber, command = Scrubber([probe] if probe else []), None
    if probe and probe.lock and probe.launch:
        command = plain_command(
            replace(probe.lock, builds=scrubber.value(probe.lock.builds)),
            scrubber.launch(probe.launch),
            finding.repository if finding else None,
            gpu_host=bool(probe.kind and probe.kind.gpu),
            sources=files.shown.values(),
            shown=scrubber.text,
        )
    sources = [(name, scrubber.code(text, language_of(name))) for name, text in files.shown.items()]
    finding, probe, left_out = scrubber.value((finding, probe, files.left_out))
    return "\n\n".join(_parts(finding, probe, sources, left_out, command)) + "\n"


def _parts(
    finding: Finding | None,
    probe: Probe | None,
    sources: Sequence[tuple[str, str]],
    left_out: Sequence[str],
    command: str | None,
) -> Iterator[str]:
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
    for name, text in sources:
        yield f"### Reproducer: {markup.code(name)}"
        yield markup.fenced(text, language_of(name))
    if command:
        yield "### To reproduce"
        if left_out:
            others = first_few([markup.code(path) for path in left_out])
            yield f"Run this in a copy of the project. Its other files are not shown here: {others}."
        elif sources:
            yield "Save the code above under its names in an empty folder, and run this there."
        yield markup.fenced(command, "sh")
        if ELIDED in command or HIDDEN in command:
            yield f"What may be private was replaced by `{ELIDED}` or `{HIDDEN}`: fill it in first."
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
