"""Read pasted text, which may be quoted, fenced, stamped by a CI, on one line or mixed with prose.

A line is a requirement, a step of an installer, or a row: a name and a version. Prose can look like any of them,
so a name is installed only if its form or its surroundings show that it is a package.
"""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import cuda_build
from orchestrator.spec.freezes.conda import CONDA_NAME, add_package, read_exported, take_environment_files
from orchestrator.spec.freezes.draft import (
    Draft,
    PackageEntry,
    Rank,
    editable,
    from_address,
    release,
    unavailable,
)
from orchestrator.spec.freezes.freeze import FROZEN
from orchestrator.spec.freezes.locks import read_lock
from orchestrator.spec.freezes.pip_lines import (
    looks_frozen,
    name_editables,
    read_command,
    read_doubtful,
    read_requirement,
)
from orchestrator.spec.requirements import INDEX_OPTION, NAME, hashes_in, logical_lines, package_name
from orchestrator.spec.scaffold import package_of
from orchestrator.spec.well_known import WELL_KNOWN

_INVISIBLE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|(?:\^\[|[␛\ufffd])?\[[\d;]+m|[\ufeff\u200b-\u200f\u2060]")
_STAMP = r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-][\d:]+)?\]?"
# A timestamp with any job, step, stream or level; a quote; and the marks of BuildKit, git and Compose.
_MARGIN = re.compile(
    rf"(?m)^(?:(?:[^\t\n]*\t){{0,2}}{_STAMP}(?: \d\d[OE]\b|[ |-]+\[?INFO\]?:?(?: -)?)? ?"
    r"| {0,3}> ?|#\d+ \d+\.\d+ |remote: |[\w.-]+ +\| (?! *[`v]*\d++(?![:-])| *[Vv]ersion))+"
)
_FENCE = re.compile(r"(?:```+|^ *~~~+(?=\w*$))(?:[\w+-]+(?!\S))?", re.MULTILINE)
_NOISE = re.compile(
    r"[-=\u2500-\u257f_*|:+ ]+|</?(?:details|summary|pre|code)>.*|@EXPLICIT|\[notice\] .*|INSTALLED VERSIONS"
    r"|List of packages in environment.*"
)
_ELLIPSIS = re.compile(r"[-\[(< ]*(?:\.\.\.+|…|snip|truncated)[\])> ]*|@@ .*")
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

_VERSION = r"v?(?P<version>\d[\w.+!-]*?)\.?(?![^\s,;)\]])"
_ROW = re.compile(
    r"(?P<bullet>[-*•+] +|\d+\. +)?(?P<name>[A-Za-z0-9](?:[A-Za-z0-9._-]*?[A-Za-z0-9])??)(?:\[[^]]*\])?"
    r"(?P<label>[ .]_*[Vv]ersion_*|[_-](?i:version)(?=:))?"
    rf"(?P<gap>\s+(?:\(!\) +)?|\s*:\s*| +[-(] ?|(?(label) *= *|(?!))){_VERSION}\)?,?(?:\s+(?P<rest>.*))?"
)
# The lines of pip; of uv or a diff; of Poetry, PDM or `uv lock`; and the branch of a tree.
_STEPS = (
    rf"Requirement already (?:satisfied|up-to-date): (?P<name>{NAME})\S* in .*-packages .*\({_VERSION}\)",
    rf"(?P<verb>[-+~]) ?(?P<name>{NAME})=={_VERSION}(?: \(from (?P<url>\S+)\))?",
    rf"(?:\W )?(?P<verb>Install|Add|Updat|Downgrad|Remov)(?:e|ed|ing)? (?P<name>{NAME}) \(?(?:[^>]+ -> )?"
    rf"{_VERSION}(?: (?P<url>\S+)\)|\)?(?: successful|: .*)?)",
    rf"[│| ]*(?:[├└]─+|[+`|]?-+(?=.*\[required)) (?P<name>{NAME})\S* (?:(?=v\d+\.)|\[required: .*installed: )"
    rf"{_VERSION}(?:\]| \(.*)?",
)
_SUCCEEDED = re.compile(rf"Successfully (un)?installed((?: +{NAME}-\d[\w.+!]*(?<!\.))+)")
_BUILDS_OWN = re.compile(r"(?m)^ *(?:Obtaining |Processing (?!.*\.whl)[./]|Collecting (?:\S+ @ )?git\+)")
# Without one of these, "- demo==1.0" is a bullet and "Added support v2.0" is prose.
_LISTS_CHANGES = re.compile(
    rf"(?m)Package operations: |(?:Resolved|nstalled) \d+ packages? in |Synchronizing working set|^ *\+ ?{NAME}==\d"
)
_PYTHON = re.compile(r"(?:^Using C?Python |^platform \w+ -- Python |satisfied: \S+ in \S*/python)(3\.[\d.]+)")

# "GCC version" and "CMake version" have the same shape, so packages are known by name.
_PACKAGES = (
    "accelerate|bitsandbytes|datasets|deepspeed|diffusers|flax|fsspec|huggingface[_-]hub|jaxlib|jax|numpy"
    "|pandas|peft|pyarrow|pytorch|safetensors|tensorflow|tokenizers|torch|transformers|trl|vllm|xformers"
)
_FACT = re.compile(
    rf"(?<![\w`*])[*`]*(?:(?P<name>python|{_PACKAGES})[*`]* version"
    r"|(?P<other>cuda used to build pytorch|torch cuda version|deepspeed info|torch install path))"
    r"(?P<separator>[*`]*(?: *\([^()]{0,40}\))?(?: *:| \.{2,}))[*`]* *|\[(?P<tool>pip3?|conda)\] ",
    re.IGNORECASE,
)
_ONLY_VERSION = re.compile(r"`?v?(\d+\.\d[\w.+!-]*?)\.?`?(?![^\s,;])(?![ ,]*(?:and |or |-> |/ )?\d+\.\d)")
_NAMES_RELEASE = re.compile(r"(?i)version[*`]* *: *v?\d|: *v?\d+\.\d\S*$|\w==\d")
# A remark that says so may be about the other side.
_JUDGES = re.compile(r"(?i)\b(?:work|fail|pass|br[eo]a?k|fix|fine|ok|good|bad|before|previous|also)")
_MACHINE_FACT = re.compile(
    r"(?:gcc|clang|cmake|libc|cuda runtime|cuda|nvidia driver|cudnn|hip runtime|miopen runtime|rocm|cann)"
    r" version|bogomips|cpu.* mhz|rocm used to build",
    re.IGNORECASE,
)

_PIP_HEADER = (
    r"\bPackage[ \t]+Version(?:[ \t]+(?:Build|Editable project location|Location|Installer|Latest|Type))*"
)
_CONDA_HEADER = r"\bName[ \t]+Version[ \t]+Build(?:[ \t]+Channel)?"
_PATH = r"(?:/|[A-Za-z]:\\)"
_CONDA_ROW = re.compile(
    rf"(?P<name>{CONDA_NAME})\s+(?P<version>\d\S*|custom)\s+(?P<build>[\w.+<>]+)(?:\s+(?P<channel>\S+))?"
)
_CONDA_BUILD = re.compile(r"\S*(?:py\d|pyh|h[0-9a-f]{7}|_\d)\S*|<pip>")
_NOT_PACKAGES = re.compile(
    r"(?i)cuda|cudnn|nccl|rocm|driver|gcc|glibc|version|os(?:-release)?|linux|kernel|ubuntu|debian|centos|fedora|rhel"
    r"|macos|windows"
)
_JSON_START = re.compile(
    r'(?<!\S)(?:\[\s*\{\s*"(?:name|version|base_url|editable_\w+)"|\{\s*"(?:log_history|packages)")'
)


def read_paste(text: str, draft: Draft, *, names_count: bool = True) -> None:
    """Read every description in the text. Unless `names_count` is true, all of it may be prose."""
    text = re.sub(r"\r\n?", "\n", _INVISIBLE.sub("", text))
    text = _MARGIN.sub("", re.sub("[\xa0\u2007\u2009\u202f\u3000]", " ", text))
    draft.hashes |= hashes_in(text)
    # The description of a package in poetry.lock can hold a fence.
    blocks = _FENCE.split(re.sub(r'(?m)^description = ".*', "", text))
    is_alone = names_count and sum(bool(block.strip()) for block in blocks) == 1
    for block in map(textwrap.dedent, blocks):
        if not read_lock(block, draft):
            rest = take_environment_files(_take_json_lists(block, draft), draft)
            _Reader(draft, rest).read(is_whole=is_alone and rest.strip() == block.strip())


def uncommented(text: str) -> str:
    return re.sub(r"(?m)(?:^[> \t]*|(?<=```) +)# ?", "", text)


def _lines(block: str) -> list[str]:
    """Return the lines, with one package on each."""
    block = "\n".join(map(_unflatten_table, block.split("\n")))
    block = name_editables(re.sub(rf"(?mi)^[ \t]*#[ \t]*(?={_CONDA_HEADER})", "", block))
    block = re.sub(r"(?m)^ *Name: (\S+)\s+Version:", r"\1:", block)
    lines = []
    for line in map(str.strip, block.split("\n")):
        if not line.startswith("#"):
            is_cells = ("|" in line and not re.search(r"-- |\bpip", line)) or re.search("[│┃]$", line)
            # Split before comments are dropped, as a flattened report can hold a `#`.
            lines += _unflatten(re.sub("[|│┃]", "  ", line) if is_cells else line)
    return [line for _, line in logical_lines("\n".join(lines))]


def _unflatten(line: str) -> list[str]:
    if len(starts := [found.start() for found in _FACT.finditer(line)]) > 1:
        return [line[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
    if found := _FLATTENED.fullmatch(line):
        return [found["prose"] or "", *re.findall(_ONE_OF_MANY, found["pins"])]
    parts = re.split(r"[,;] +", re.sub(r"^[^:\d]+: +(?=\D)", "", line))
    return parts if parts[1:] and all((row := _row(part)) and not row["rest"] for part in parts) else [line]


def _unflatten_table(line: str) -> str:
    """Put each row on a line of its own, where they follow their header on one line."""
    if header := re.search(rf"(?P<names>{_PIP_HEADER})(?: -+)+ (?=\w)", line):
        rows = re.sub(r" (?=[A-Za-z][\w.-]* +\d)", "\n", line[header.end() :])
    elif header := re.search(rf"(?P<names>{_CONDA_HEADER})(?: +─+)? +(?!Channel\b)(?=\w+\S* +\d)", line):
        row = rf"({CONDA_NAME} +\d\S* +\S+(?: +(?!\S+ +\d)\S+)?) +"
        rows = re.sub(rf"(?<!\S){row}", "\\1\n", line[header.end() :])
    else:
        return line
    return f"{line[: header.start()]}\n{header['names']}\n{rows}"


def _row(line: str) -> re.Match[str] | None:
    return _ROW.fullmatch(re.sub(r"""[`"']|\*\*""", "", line))


@dataclass
class _Reader:
    """Read one block. Requirements and rows with no header wait for its end, as all of it decides what they are."""

    draft: Draft
    block: str
    header: str = ""
    column: int | None = None
    """Where the versions under the header start, if the rows so far are aligned."""
    seen: set[str] = field(default_factory=set)
    """The kinds of line so far."""
    rows: list[tuple[PackageEntry, re.Match[str]]] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    def read(self, *, is_whole: bool) -> None:
        """`is_whole` says that the block is all that the user gave."""
        draft, has_changes = self.draft, bool(_LISTS_CHANGES.search(self.block))
        for line in _lines(self.block):
            if _ELLIPSIS.fullmatch(line):
                draft.has_gaps = True
            elif not _NOISE.fullmatch(line):
                self.seen.add(self._read_line(line, has_changes))
        has_prose = not is_whole or bool(self.seen & {"report", "step"})
        has_prose |= not all(re.match(r"-(?! )", line) or _BROKEN_PIN.match(line) for line in self.others)
        self._add_rows(has_prose or bool(self.listed))
        words = list(filter(_WORD.fullmatch, self.listed))
        if taken := _read_listed(self.listed, draft, has_prose=has_prose or "row" in self.seen):
            frozen = looks_frozen(taken)
            draft.formats.append(FROZEN if frozen else "requirements file")
            draft.claims_complete |= frozen and "report" not in self.seen
            draft.has_gaps |= any(word.islower() for word in words)
        for line in (*self.others, *(word for word in words if word not in taken)):
            # A pin that could not be read leaves a hole in the list.
            draft.has_gaps |= bool(_BROKEN_PIN.match(line))
            # Most lines of a report or a log are about something else.
            is_of_note = (
                _NAMES_RELEASE.search(line) and "step" not in self.seen and not _MACHINE_FACT.search(line)
            )
            if is_of_note or _BROKEN_PIN.match(line) or not self.seen & {"report", "step", "fact"}:
                draft.note_unused(line)

    def _read_line(self, line: str, has_changes: bool) -> str:
        """Read a line, and return its kind."""
        draft, plain = self.draft, re.sub(r"^(?:[-*•]|\d+\.) +|`", "", line).rstrip(",;")
        if _read_report_line(re.sub(r"^[-*•] +", "", line), draft):
            return "report"
        if self._read_row(line):
            return "row"
        self.header = ""
        if python := _PYTHON.search(line):
            draft.add_python(python[1], Rank.STATED)
        if self._read_step(line, has_changes) or python or read_command(plain, draft):
            return "step"
        trial = Draft(draft.base, draft.markers, is_requirements_file=draft.is_requirements_file)
        if read_exported(plain, draft):
            draft.formats.append("conda list")
            draft.claims_complete = True
            return "row"
        is_name = re.fullmatch(rf"{NAME}(?: *\(\))?", plain)
        if _WORD.fullmatch(line) or (not is_name and read_requirement(plain, trial)):
            self.listed.append(plain)
        else:
            self.others.append(line)
        return "other"

    def _read_step(self, line: str, has_changes: bool) -> bool:
        """Read what an installer did or found, and say whether the line was that."""
        for removed, names in (done := _SUCCEEDED.findall(line)):
            for name, _, version in (word.rpartition("-") for word in names.split()):
                # This line does not tell the user's own project from its namesake on the index.
                collected = rf"(?i)Collecting {re.sub('[-_.]+', '[-_.]+', name)}(?![\w.-]| ?@)"
                is_own = _BUILDS_OWN.search(self.block) and not re.search(collected, self.block)
                own = unavailable(name, "installed from a folder or a repository")
                self._change(own if is_own else release(name, version, Rank.LOGGED), bool(removed))
        found = next((match.groupdict() for step in _STEPS if (match := re.fullmatch(step, line))), None)
        if not found or ("verb" in found and not has_changes):
            return bool(done)
        name, url = found["name"], found.get("url")
        entry = from_address(name, url) if url else release(name, found["version"], Rank.LOGGED)
        self._change(entry, found.get("verb") in ("-", "Remov"))
        return True

    def _change(self, entry: PackageEntry, is_removed: bool) -> None:
        """Replace all that was said of a package before. A diff may give the new version first, so that stays."""
        name, draft = entry.name, self.draft
        newer = [
            old for old in draft.entries if old.name == name and old.rank is Rank.LOGGED and old != entry
        ]
        if not _NOT_PACKAGES.fullmatch(name):
            draft.formats.append("an installer's output")
            draft.entries = [old for old in draft.entries if old.name != name] + (
                newer if is_removed else [entry]
            )
            self.listed = [line for line in self.listed if name_of(line) != name]
            self.rows = [row for row in self.rows if row[0].name != name]

    def _read_row(self, line: str) -> bool:
        draft = self.draft
        if re.fullmatch(f"{_PIP_HEADER}|{_CONDA_HEADER}", line.replace("**", ""), re.IGNORECASE):
            self.header, self.column = line.lower().strip("*"), None
            self.seen.add("header")
            draft.formats.append("conda list" if self.header.startswith("name") else "pip list")
            # Only a tool lists everything, and tools write no bars.
            draft.claims_complete |= "latest" not in self.header and not re.search(
                r"(?i)package\W*\|", self.block
            )
            return True
        is_pip, conda = self.header.startswith("package"), _CONDA_ROW.fullmatch(line)
        if conda and not is_pip and (self.header or _CONDA_BUILD.fullmatch(conda["build"])):
            draft.formats.append("conda list")
            add_package(conda["name"], conda["version"], conda["build"], draft, conda["channel"] or "")
            return True
        if not (row := _row(line)) or _MACHINE_FACT.match(row[0], row.start("name")):
            return False
        name, version, rest = row["name"], row["version"], (row["rest"] or "")
        paths = re.findall(rf"(?<!\S){_PATH}.*?(?=\s+{_PATH}|$)", rest)
        if name.lower() == "python" and rest[:1] in "([|":
            return draft.add_python(version, Rank.PIP if is_pip else Rank.STATED)
        if _NOT_PACKAGES.fullmatch(name):
            draft.note_unused(line)
            return True
        # `--verbose` gives every package a location, and adds the installer. Poetry puts a commit there.
        is_own = len(paths) > ("installer" in self.header) or re.match(r"[0-9a-f]{7} |\.\./", rest)
        entry = editable(name, (paths or rest.split())[0]) if is_own else release(name, version)
        if is_pip and _column(row) and (paths or not rest or re.search("build|latest", self.header)):
            self.column = _column(row) if row["gap"] != " " else self.column
            is_in_table = self.column == _column(row) or (self.column is None and "." in version)
            # If not, it is a line such as "Step 2" that follows the table.
            draft.add(entry) if is_in_table else draft.add_doubtful(entry, line)
            return True
        # A row after the end shows that something broke into the table.
        draft.has_gaps |= bool("header" in self.seen and _column(row) and not rest)
        if "." not in version or (rest[:1] not in "([" and not _column(row)):
            return False
        self.header = ""
        self.rows.append((entry, row))
        self.seen |= {"fact"} if ":" in row["gap"] else set()
        return True

    def _add_rows(self, has_prose: bool) -> None:
        """Add the rows that had no header. Unless they are laid out as a tool's, they may be about anything."""
        groups = [list(group) for _, group in groupby(self.rows, key=lambda found: _column(found[1]))]
        for entries, rows in (zip(*group, strict=True) for group in groups):
            is_bare = len(groups) == 1 and not (has_prose or any(row["rest"] for row in rows))
            is_aligned = _column(rows[0]) and any(row["gap"] != " " for row in rows)
            is_table = is_aligned and (is_bare or _is_sorted_list(rows))
            self.draft.formats += ["pip list"] if is_table else []
            for entry, row in zip(entries, rows, strict=True):
                if is_table:
                    self.draft.add(entry)
                elif (row["rest"] or "")[:1] in "([/" and not _JUDGES.search(row["rest"] or ""):
                    # `show_versions()` gives the names of modules.
                    name = package_name(package_of(row["name"].removesuffix(".etree")))
                    self.draft.add_doubtful(replace(entry, name=name, rank=Rank.STATED), row[0])
                else:
                    self.draft.note_unused(row[0])


def _column(row: re.Match[str]) -> int | None:
    """Return where the version starts, if the row can be one of a table."""
    return (
        row.end("gap") if row["gap"].strip() in ("", "(!)") and not (row["bullet"] or row["label"]) else None
    )


def _is_sorted_list(rows: Sequence[re.Match[str]]) -> bool:
    """Return whether rows are sorted as pip and Poetry sort them, and mostly hold versions that are no mere numbers."""
    names = [canonicalize_name(row["name"]) for row in rows]
    versions = sum(row["version"].count(".") > 1 for row in rows)
    return len(rows) > 2 and names == sorted(set(names)) and 2 * versions > len(rows)


def _read_listed(lines: list[str], draft: Draft, *, has_prose: bool) -> list[str]:
    """Read the lines that pip would take, and return those that are to be installed.

    pip also takes "Thanks", "retries=3" and "loss < 0.5". So the more a line could be something else, the more
    its surroundings must show that it is a package.
    """
    is_for_pip = not has_prose and (
        draft.is_requirements_file or any(line.startswith("-r") for line in lines)
    )
    is_list = not has_prose and all(
        _COMPARED.fullmatch(line) or line.lower() in WELL_KNOWN or (_WORD.fullmatch(line) and line.islower())
        for line in lines
    )
    taken = []
    for line in lines:
        is_clear = _UNMISTAKABLE.fullmatch(line) or (is_list and not _WORD.fullmatch(line))
        if (
            is_for_pip
            or INDEX_OPTION.match(line)
            or (is_clear and not _NOT_PACKAGES.fullmatch(name_of(line) or ""))
        ):
            is_taken = read_requirement(line, draft)
        else:
            is_taken = not (_WORD.fullmatch(line) and has_prose) and read_doubtful(line, draft)
        taken += [line] if is_taken else []
    return taken


def _read_report_line(line: str, draft: Draft) -> bool:
    """Read a line of collect_env, ds_report or `transformers env`, and say whether it was one."""
    if fact := _FACT.match(line):
        value = line[fact.end() :].strip()
        is_read = (
            _read_reported(fact["tool"], value, draft) if fact["tool"] else _read_fact(fact, value, draft)
        )
        # In a flattened paste, a freeze may follow on the same line.
        if re.search(r"\s\S+==\d", value) or (not is_read and re.match(r"\S*\d", value)):
            draft.note_unused(line)
    return bool(fact)


def _read_reported(tool: str, value: str, draft: Draft) -> bool:
    draft.formats.append("collect_env")
    if tool != "conda":
        if old := re.match(rf"({NAME}) \((\d\S*)\)", value):
            return read_requirement(f"{old[1]}=={old[2]}", draft)
        return "==" in value.partition(" ")[0] and read_requirement(value.partition(" ")[0], draft)
    if row := re.match(rf"({CONDA_NAME})\s+(\d\S*)(?:\s+(\S+))?(?:\s+(\S+)$)?", value):
        add_package(row[1], row[2], row[3] or "", draft, row[4] or "")
    return bool(row)


def _read_fact(fact: re.Match[str], value: str, draft: Draft) -> bool:
    key = (fact["name"] or fact["other"]).lower()
    if fact["separator"].endswith("."):
        draft.formats.append("ds_report")
    elif key == "cuda used to build pytorch":
        draft.formats.append("collect_env")
    elif fact[0].startswith("`"):
        draft.formats.append(f"{key} env")
    if key == "torch install path":
        if folder := re.search(r"[/\\]python(3\.\d+)", value):
            draft.add_python(folder[1], Rank.IMPORTED)
        return True
    if key == "cuda used to build pytorch" and value.startswith("None"):
        draft.cudas.append((Rank.IMPORTED, "cpu"))
        return True
    found = _ONLY_VERSION.match(value)
    if not found:
        return False
    if "cuda" in key:
        draft.cudas.append((Rank.IMPORTED, cuda_build(found[1])))
    else:
        draft.add(release(key.removesuffix(" info"), found[1], Rank.IMPORTED))
    return True


def _take_json_lists(text: str, draft: Draft) -> str:
    """Read what `pip list --format json` or `conda list --json` wrote, and return the rest of the text."""
    rest, position = [], 0
    while start := _JSON_START.search(text, position):
        try:
            listed, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise BadInput(f"This JSON list is damaged ({error}). Use all that the tool printed.") from None
        rows = listed.get("packages") if isinstance(listed, dict) else listed
        if not isinstance(rows, list):
            break
        for row in rows:
            if not (isinstance(row, dict) and _read_json_row(row, draft)):
                draft.has_gaps = True
                draft.note_unused(json.dumps(row))
        rest.append(text[position : start.start()])
        position = end
    return "\n".join([*rest, text[position:]])


def _read_json_row(row: dict[str, object], draft: Draft) -> bool:
    name, version = row.get("name"), row.get("version")
    if not isinstance(name, str) or not isinstance(version, str) or not version:
        return False
    name, version = name.strip(), version.strip()
    if "build_string" in row:
        draft.formats.append("conda list")
        add_package(name, version, str(row["build_string"]), draft, str(row.get("channel", "")))
    elif re.fullmatch(NAME, name):
        draft.formats.append("pip list")
        location = row.get("editable_project_location")
        draft.add(editable(name, str(location)) if location else release(name, version))
    else:
        return False
    draft.claims_complete |= "latest_version" not in row
    return True
