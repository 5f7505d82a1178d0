"""Read pasted text, which may be quoted, fenced, on one line or mixed with prose."""

import re
import textwrap

from orchestrator.model.requirement import name_of
from orchestrator.spec.freezes.conda import read_exported, take_environment_files
from orchestrator.spec.freezes.draft import Draft
from orchestrator.spec.freezes.locks import read_lock
from orchestrator.spec.freezes.pip_lines import looks_frozen, name_editables, read_doubtful, read_requirement
from orchestrator.spec.freezes.reports import is_report_filler, read_report_line, unflatten_report
from orchestrator.spec.freezes.tables import (
    NOT_PACKAGES,
    TableReader,
    take_json_lists,
    uncomment_conda_header,
    unflatten_tables,
)
from orchestrator.spec.requirements import INDEX_OPTION, NAME, hashes_in, logical_lines
from orchestrator.spec.well_known import WELL_KNOWN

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
_WORD = re.compile(r"[A-Za-z][\w.-]*(?<=[A-Za-z0-9])", re.ASCII)
_NAMED = rf"{NAME}(?:\[[^]]*\])?"
# What a tool writes for a package, and nobody writes for anything else.
_UNMISTAKABLE = re.compile(
    rf"{_NAMED}(?:===?\d+[.!][\w.+!-]+| @ (?:git\+|file:|\S+\.(?:whl|zip|tar\.gz)\b)\S*)(?: *;.*)?"
    rf"|{NAME}==\d+ *;.*|-e .*"
)
_COMPARED = re.compile(rf"{_NAMED} *(?:\(? *[<>]|\(? *[=!~]=|@).*|-.*|(?:git\+|https?:|file:|\.).*|\S+\.whl")
_BROKEN_PIN = re.compile(r"[\w.\[\]-]+ *(?:[=<>~]=|@ )")


def read_paste(text: str, draft: Draft, *, names_count: bool = True) -> None:
    """Read every description in the text. Unless `names_count` is true, all of it may be prose."""
    text = re.sub(r"\r\n?", "\n", _INVISIBLE.sub("", text))
    text = _QUOTE.sub("", re.sub("[\xa0\u2007\u2009\u202f\u3000]", " ", text))
    draft.hashes |= hashes_in(text)
    # The description of a package in poetry.lock can hold a fence.
    blocks = _FENCE.split(re.sub(r'(?m)^description = ".*', "", text))
    for index, block in enumerate(blocks):
        block = textwrap.dedent(block)
        if not read_lock(block, draft):
            rest = take_environment_files(take_json_lists(block, draft), draft)
            is_alone = not any(other.strip() for other in (*blocks[:index], *blocks[index + 1 :]))
            _read_lines(_lines(rest), draft, names_count and is_alone and rest.strip() == block.strip())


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


def _read_lines(lines: list[str], draft: Draft, is_whole: bool) -> None:
    """`is_whole` says that these lines are all that the user gave."""
    tables = TableReader(draft)
    listed, others = [], []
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
        elif _WORD.fullmatch(line) or (
            not re.fullmatch(rf"{NAME}(?: *\(\))?", plain)
            and read_requirement(
                plain, Draft(draft.base, draft.markers, is_requirements_file=draft.is_requirements_file)
            )
        ):
            listed.append(plain)
        else:
            others.append(line)

    has_prose = (
        not is_whole
        or has_report
        or not all((line[0] == "-" and line[1:2] != " ") or _BROKEN_PIN.match(line) for line in others)
    )
    words = [line for line in listed if _WORD.fullmatch(line)]
    tables.finish(has_prose or bool(listed))
    requirements = _read_listed(listed, draft, has_prose=has_prose or has_table)
    if requirements:
        frozen = looks_frozen(requirements)
        draft.formats.append("pip freeze" if frozen else "requirements file")
        draft.claims_complete |= frozen and not has_report
        draft.has_gaps |= any(word.islower() for word in words)
    for line in (*others, *(word for word in words if word not in requirements)):
        if not (has_report and is_report_filler(line)):
            draft.note_unused(line)
            # A pin that could not be read leaves a hole in the list.
            draft.has_gaps |= bool(_BROKEN_PIN.match(line))


def _read_listed(lines: list[str], draft: Draft, *, has_prose: bool) -> list[str]:
    """Read the lines that pip would take, and return those that are to be installed.

    pip also takes "Thanks", "retries=3" and "loss < 0.5". So the more a line could be something else, the more
    its surroundings must show that it is a package.
    """
    is_for_pip = not has_prose and (
        draft.is_requirements_file or any(line.startswith("-r") for line in lines)
    )
    is_list = not has_prose and all(_COMPARED.fullmatch(line) or line.lower() in WELL_KNOWN for line in lines)
    taken = []
    for line in lines:
        pin = _UNMISTAKABLE.fullmatch(line)
        if (
            is_for_pip
            or INDEX_OPTION.match(line)
            or ((pin or is_list) and not NOT_PACKAGES.fullmatch(name_of(line) or ""))
        ):
            is_taken = read_requirement(line, draft)
        else:
            is_taken = not (_WORD.fullmatch(line) and has_prose) and read_doubtful(line, draft)
        taken += [line] if is_taken else []
    return taken
