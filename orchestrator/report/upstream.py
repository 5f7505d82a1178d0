"""This writes a bug report that is ready to paste into a project's tracker."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.report.plain_command import plain_command
from orchestrator.report.scrub import ELIDED, HIDDEN, Scrubber
from orchestrator.report.wording import CAUSE_HEADINGS, causes, facts, headline


def bug_report(finding: Finding | None, probe: Probe | None, sources: Mapping[str, str]) -> str:
    """`probe` is the failing one, and `sources` are the files of its reproducer, by name."""
    command = None
    if probe and probe.lock and probe.launch:
        command = plain_command(
            probe.lock,
            probe.launch,
            finding.repository if finding else None,
            gpu_host=bool(probe.kind and probe.kind.gpu),
        )
    material = finding, probe, tuple(sources.items()), command
    return "\n\n".join(_parts(*Scrubber([probe] if probe else []).value(material))) + "\n"


def _parts(
    finding: Finding | None, probe: Probe | None, sources: Iterable[tuple[str, str]], command: str | None
) -> Iterator[str]:
    if finding:
        yield f"## {_plain(headline(finding))}"
        if rows := causes(finding):
            yield _table(CAUSE_HEADINGS, ([_code(text) if text else "" for text in row] for row in rows))
        yield "\n".join(f"- **{label}:** {_code(text)}" for label, text in facts(finding))
        yield from finding.notes
    elif probe:
        yield f"## {probe.case}: {probe.outcome}"
    if probe and probe.signature:
        stack = [f"{frame.path}:{frame.line} in {frame.function}" for frame in probe.signature.frames[-12:]]
        yield "### Error"
        yield _fenced("\n".join([*stack, probe.signature.printed or probe.signature.text]))
    for name, text in sources:
        yield f"### Reproducer: {_code(name)}"
        yield _fenced(text, "python" if name.endswith(".py") else "text")
    if command:
        yield "### To reproduce"
        yield _fenced(command, "sh")
        if ELIDED in command or HIDDEN in command:
            yield f"What may be private was replaced by `{ELIDED}` or `{HIDDEN}`: fill it in first."
    if finding and finding.moved:
        yield "### What differs between the passing and the failing environment"
        moved = ((move.name, move.before or "absent", move.after or "absent") for move in finding.moved)
        yield _table(("", "passes", "fails"), moved)
    for change in finding.changes if finding else ():
        yield f"<details><summary>\n\n{_code(change.function)} changed, in {_code(change.path)}\n\n</summary>"
        yield _fenced(change.diff, "diff")
        yield "</details>"
    if probe and probe.lock:
        yield f"Python {probe.lock.python} on {probe.kind}. Found with firstbad."


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(text.replace("|", "\\|") for text in line) + " |" for line in lines)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _plain(text: str) -> str:
    """Keep a test's name, which may hold any characters, from being read as markup."""
    return re.sub(r"[\\`*\[\]<&]|(?<!\w)_|_(?!\w)|(?<=_)_|_(?=_)", r"\\\g<0>", text)


def _code(text: str) -> str:
    pad = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{pad}{text}{pad}{_ticks(text, 1)}"


def _fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"
