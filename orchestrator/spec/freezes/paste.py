"""Read pasted text, which may be quoted, fenced, on one line or mixed with prose."""

import re
import textwrap

from orchestrator.spec.freezes.conda import read_exported, take_environment_files
from orchestrator.spec.freezes.draft import Draft
from orchestrator.spec.freezes.locks import read_lock
from orchestrator.spec.freezes.pip_lines import looks_frozen, name_editables, read_requirement
from orchestrator.spec.freezes.reports import is_report_filler, read_report_line, unflatten_report
from orchestrator.spec.freezes.tables import (
    TableReader,
    take_json_lists,
    uncomment_conda_header,
    unflatten_tables,
)
from orchestrator.spec.requirements import NAME, logical_lines

_INVISIBLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\ufeff\u200b-\u200f\u2060]")
_QUOTE = re.compile(r"^ {0,3}(?:> ?)+", re.MULTILINE)
_FENCE = re.compile(r"(?:```+|^ *~~~+(?=\w*$))(?:[\w+-]+(?!\S))?", re.MULTILINE)
_NOISE = re.compile(
    r"[-=─_*|:+ ]+|</?(?:details|summary|pre|code)>.*|@EXPLICIT|\[notice\] .*"
    r"|List of packages in environment.*|Using Python \S+ environment at.*"
)
_ELLIPSIS = re.compile(r"[-\[(< ]*(?:\.\.\.+|…|snip|truncated)[\])> ]*")
_ONE_OF_MANY = rf"{NAME} @ \S+|-e \S+|[\w.+-]+(?:\[\S+\])?={{1,3}}\d[^\s,;]*"
_FLATTENED = re.compile(
    rf"(?P<prose>.*?: +(?:\w+-(?:64|arm64|aarch64) +)?)?(?P<pins>(?:(?:{_ONE_OF_MANY})(?:[,;]? +|$)){{2,}})"
)


def read_paste(text: str, draft: Draft, *, names_count: bool = True) -> None:
    """Read every description in the text. If `names_count` is true, a lone word can be a requirement."""
    text = re.sub(r"\r\n?", "\n", _INVISIBLE.sub("", text))
    text = _QUOTE.sub("", re.sub("[\xa0\u2007\u2009\u202f\u3000]", " ", text))
    # The description of a package in poetry.lock can hold a fence.
    blocks = _FENCE.split(re.sub(r'(?m)^description = ".*', "", text))
    for index, block in enumerate(blocks):
        is_prose = len(blocks) > 2 and index % 2 == 0
        block = textwrap.dedent(block)
        if not read_lock(block, draft):
            rest = take_environment_files(take_json_lists(block, draft), draft)
            _read_lines(_lines(rest), draft, names_count and not is_prose and rest.strip() == block.strip())


def uncommented(text: str) -> str:
    return re.sub(r"(?m)(?:^[> \t]*|(?<=```) +)# ?", "", text)


def _lines(block: str) -> list[str]:
    block = "\n".join(unflatten_tables(line) for line in block.split("\n"))
    block = name_editables(uncomment_conda_header(block))
    lines = []
    for line in block.split("\n"):
        if line.lstrip().startswith("#"):
            continue
        if line.lstrip().startswith("|"):
            line = line.replace("|", "  ")
        # Split before comments are dropped, as a flattened report can hold a `#`.
        lines += _unflatten_pins(line.strip()) or unflatten_report(line).split("\n")
    return [line for _, line in logical_lines("\n".join(lines))]


def _unflatten_pins(line: str) -> list[str]:
    found = _FLATTENED.fullmatch(line)
    if not found or unflatten_report(line) != line:
        return []
    return [found["prose"] or "", *re.findall(_ONE_OF_MANY, found["pins"])]


def _read_lines(lines: list[str], draft: Draft, names_count: bool) -> None:
    tables = TableReader(draft)
    requirements, words, others = [], [], []
    has_report = has_table = False
    for line in lines:
        plain = re.sub(r"^[-*•] +|`", "", line).rstrip(",;")
        if _ELLIPSIS.fullmatch(line):
            draft.has_gaps = True
        elif _NOISE.fullmatch(line):
            continue
        elif read_report_line(line, draft):
            has_report = True
        elif tables.read(line):
            has_table = True
        elif read_exported(plain, draft):
            draft.formats.append("conda list")
            draft.claims_complete = has_table = True
        elif re.fullmatch(r"[A-Za-z][\w.-]*(?<=[A-Za-z0-9])", line, re.ASCII):
            words.append(line)
        elif not re.fullmatch(rf"{NAME}(?: *\(\))?", plain) and read_requirement(plain, draft):
            requirements.append(plain)
        else:
            others.append(line)

    # A lone word is a package in a requirements file, but "Thanks" or "Versions" anywhere else.
    is_file = names_count and not (has_report or has_table) and all(line[0] == "-" for line in others)
    stray_title = looks_frozen(requirements) and not any(word.islower() for word in words)
    if is_file and not stray_title:
        requirements += [word for word in words if read_requirement(word, draft)]
    else:
        others += words
        draft.has_gaps |= bool(requirements) and any(word.islower() for word in words)
    if requirements:
        frozen = looks_frozen(requirements)
        draft.formats.append("pip freeze" if frozen else "requirements file")
        draft.claims_complete |= frozen and not has_report
    for line in others:
        if not (has_report and is_report_filler(line)):
            draft.note_unused(line)
            # A pin that could not be read leaves a hole in the list.
            draft.has_gaps |= bool(re.match(r"[\w.\[\]-]+ *(?:[=<>~]=|@ )", line))
