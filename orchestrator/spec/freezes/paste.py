"""Read pasted text, which may be quoted, fenced, on one line or mixed with prose.

It may hold the tables of `pip list` and `conda list`, or the report of collect_env, `transformers env` and the like.
"""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import cuda_build
from orchestrator.spec.freezes.conda import CONDA_NAME, add_package, read_exported, take_environment_files
from orchestrator.spec.freezes.draft import Draft, PackageEntry, Rank, editable, release
from orchestrator.spec.freezes.locks import read_lock
from orchestrator.spec.freezes.pip_lines import looks_frozen, name_editables, read_doubtful, read_requirement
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

# "GCC version" and "CMake version" have the same shape, so packages are known by name.
_PACKAGES = (
    "accelerate|bitsandbytes|datasets|deepspeed|diffusers|flax|fsspec|huggingface[_-]hub|jaxlib|jax|numpy"
    "|pandas|peft|pyarrow|pytorch|safetensors|tensorflow|tokenizers|torch|transformers|trl|vllm|xformers"
)
_SEPARATOR = r"[*`]*(?: *\([^()]{0,40}\))?(?: *:| \.{2,})"
_FACT = re.compile(
    rf"(?<![\w`*])[*`]*(?:(?P<name>python|{_PACKAGES})[*`]* version"
    rf"|(?P<other>cuda used to build pytorch|torch cuda version|deepspeed info|torch install path))"
    rf"(?P<separator>{_SEPARATOR})[*`]*",
    re.IGNORECASE,
)
_LISTED = re.compile(r"\[(?P<tool>pip3?|conda)\] ")
_BULLET = re.compile(r"(?:\S+ +\| )? *(?:[-*•] +)?")
_VERSION = re.compile(
    r"`?v?(?P<version>\d+\.\d[\w.+!-]*?)\.?`?(?![^\s,;])(?![ ,]*(?:and |or |-> |/ )?\d+\.\d)"
)
_PLACEHOLDER = re.compile(r"$|not installed|not found|could not collect|no relevant|none|n/a|<fill in>", re.I)
_MACHINE_FACT = re.compile(
    r"(?:gcc|clang|cmake|libc|cuda runtime|cuda|nvidia driver|cudnn|hip runtime|miopen runtime|rocm|cann)"
    r" version|bogomips|cpu.* mhz|rocm used to build",
    re.IGNORECASE,
)
_FILLER = re.compile(
    r"[^:]{1,60}:(?: .*)?|.* \.+ .*|/\S+\.so[.\d]*|\[\W*(?:WARNING|\d{4}-\d\d-\d\d).*|Not found"
    r"|Collecting environment information.*|Copy-and-paste the text below.*|DeepSpeed C\+\+/CUDA.*"
    r"|JIT compiled ops requires.*|runtime if needed.*|meet the required dependencies.*"
)

_PIP_COLUMNS = r"Build|Editable project location|Location|Installer|Latest|Type"
_PIP_HEADER = rf"\bPackage[ \t]+Version(?:[ \t]+(?:{_PIP_COLUMNS}))*"
_CONDA_HEADER = r"\bName[ \t]+Version[ \t]+Build(?:[ \t]+Channel)?"
_PATH = r"(?:/|[A-Za-z]:\\)"
_PIP_ROW = re.compile(rf"(?P<name>{NAME})(?P<gap>\s+)(?P<version>v?\d[\w.+!-]*)(?P<rest>\s.*)?")
_CONDA_ROW = re.compile(
    rf"(?P<name>{CONDA_NAME})\s+(?P<version>\d\S*|custom)\s+(?P<build>[\w.+<>]+)(?:\s+(?P<channel>\S+))?"
)
_CONDA_BUILD = re.compile(r"\S*(?:py\d|pyh|h[0-9a-f]{7}|_\d)\S*|<pip>")
NOT_PACKAGES = re.compile(
    r"cuda|cudnn|nccl|rocm|driver|gcc|glibc|version|os|linux|kernel|ubuntu|debian|centos|fedora|rhel|macos|windows",
    re.IGNORECASE,
)
_JSON_START = re.compile(
    r'(?<!\S)(?:\[\s*\{\s*"(?:name|version|base_url|editable_\w+)"|\{\s*"(?:log_history|packages)")'
)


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
            or (is_clear and not NOT_PACKAGES.fullmatch(name_of(line) or ""))
        ):
            is_taken = read_requirement(line, draft)
        else:
            is_taken = not (_WORD.fullmatch(line) and has_prose) and read_doubtful(line, draft)
        taken += [line] if is_taken else []
    return taken


def unflatten_report(line: str) -> str:
    """Put each fact on a line of its own, where several share one."""
    starts = sorted(found.start() for form in (_FACT, _LISTED) for found in form.finditer(line))
    if len(starts) < 2:
        return line
    return "\n".join(line[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True))


def read_report_line(line: str, draft: Draft) -> bool:
    """Read a line about a package, Python or CUDA, and say whether it was one."""
    line = _without_bullet(line)
    if listed := _LISTED.match(line):
        draft.formats.append("collect_env")
        value = line[listed.end() :].strip()
        understood = _read_reported(listed["tool"], value, draft)
    elif fact := _FACT.match(line):
        value = line[fact.end() :].strip()
        understood = _read_fact(fact, value, draft)
    else:
        return False
    # In a flattened paste, a freeze may follow on the same line.
    has_more = re.search(r"\s\S+==\d", value)
    if has_more or not (understood or _PLACEHOLDER.match(value)):
        draft.note_unused(line)
    return True


def is_report_filler(line: str) -> bool:
    """Return whether this is one of the many lines of a report that say nothing about packages."""
    line = _without_bullet(line)
    may_name_release = re.search(r"(?i)version[*`]* *: *v?\d|: *v?\d+\.\d\S*$|\w==\d", line)
    return bool(_MACHINE_FACT.match(line) or (_FILLER.fullmatch(line) and not may_name_release))


def _without_bullet(line: str) -> str:
    return _BULLET.sub("", line, count=1)


def _read_reported(tool: str, value: str, draft: Draft) -> bool:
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
    found = _VERSION.match(value)
    if not found:
        return False
    if "cuda" in key:
        draft.cudas.append((Rank.IMPORTED, cuda_build(found["version"])))
    else:
        draft.add(release(key.removesuffix(" info"), found["version"], Rank.IMPORTED))
    return True


@dataclass
class TableReader:
    """Read rows, and remember the header above them."""

    draft: Draft
    header: str = ""
    has_ended: bool = False
    column: int | None = None
    """Where the versions start, if the rows so far are aligned."""
    headless: list[tuple[PackageEntry, re.Match[str]]] = field(default_factory=list)

    def finish(self, has_prose: bool) -> None:
        """Add the rows that had no header. Among other text, they may be a table of anything."""
        for _, group in groupby(self.headless, key=lambda found: found[1].start("version")):
            entries, rows = zip(*group, strict=True)
            for entry, row in zip(entries, rows, strict=True):
                if has_prose and not _is_pip_list(rows):
                    self.draft.add_doubtful(entry, row[0])
                else:
                    self.draft.add(entry)

    def read(self, line: str) -> bool:
        """Read a header or a row, and say whether it was one."""
        understood = self._read(line)
        if self.header and not understood:
            self.header, self.has_ended = "", True
        if self.has_ended and not self.header and (row := _PIP_ROW.fullmatch(line)):
            # A row after the end shows that something broke into the table.
            self.draft.has_gaps |= not NOT_PACKAGES.fullmatch(row["name"]) and row["name"].lower() != "python"
        return understood

    def _read(self, line: str) -> bool:
        if re.fullmatch(f"{_PIP_HEADER}|{_CONDA_HEADER}", line, re.IGNORECASE):
            self.header, self.column = line.lower(), None
            self.draft.formats.append("conda list" if self.header.startswith("name") else "pip list")
            self.draft.claims_complete |= "latest" not in self.header
            return True
        if not self.header.startswith("package") and (row := _CONDA_ROW.fullmatch(line)):
            if self.header or _CONDA_BUILD.fullmatch(row["build"]):
                self.draft.formats.append("conda list")
                add_package(row["name"], row["version"], row["build"], self.draft, row["channel"] or "")
                return True
        elif (row := _PIP_ROW.fullmatch(line)) and self._read_pip_row(row):
            self.draft.formats.append("pip list")
            return True
        return False

    def _read_pip_row(self, row: re.Match[str]) -> bool:
        name, version, rest = row["name"], row["version"], (row["rest"] or "").strip()
        # With no header, as after grep, only the alignment tells a row from "Ubuntu 22.04".
        columns = [above.start("version") for _, above in self.headless[-1:]]
        aligned = "." in version and (row["gap"] != " " or row.start("version") in columns)
        if name.lower() == "python":
            self.draft.add(PackageEntry("python", version.removeprefix("v")))
            return True
        if NOT_PACKAGES.fullmatch(name) or not (self.header.startswith("package") or aligned):
            return False
        paths = re.findall(rf"(?<!\S){_PATH}.*?(?=\s+{_PATH}|$)", rest)
        if rest and not paths and not re.search("build|latest", self.header):
            return False
        # `--verbose` gives every package a location, and adds the installer.
        is_editable = len(paths) > ("installer" in self.header)
        entry = editable(name, paths[0]) if is_editable else release(name, version)
        if not self.header:
            self.headless.append((entry, row))
        elif row["gap"] != " ":
            self.column = row.start("version")
            self.draft.add(entry)
        elif self.column == row.start("version") or (self.column is None and "." in version):
            self.draft.add(entry)
        else:
            # A line such as "Step 2" that follows the table.
            self.draft.add_doubtful(entry, row[0])
        return True


def _is_pip_list(rows: Sequence[re.Match[str]]) -> bool:
    """Return whether aligned rows are sorted as pip sorts them, and mostly hold versions that are no mere numbers."""
    names = [canonicalize_name(row["name"]) for row in rows]
    versions = sum(row["version"].count(".") > 1 for row in rows)
    return len(rows) > 2 and names == sorted(names) and 2 * versions > len(rows)


def unflatten_tables(line: str) -> str:
    """Put each row on a line of its own, where they follow their header on one line."""
    if header := re.search(rf"(?P<names>{_PIP_HEADER})(?: -+)+ (?=\w)", line):
        rows = re.sub(r" (?=[A-Za-z][\w.-]* +\d)", "\n", line[header.end() :])
    elif header := re.search(rf"(?P<names>{_CONDA_HEADER})(?: +─+)? +(?!Channel\b)(?=\w+\S* +\d)", line):
        row = rf"({CONDA_NAME} +\d\S* +\S+(?: +(?!\S+ +\d)\S+)?) +"
        rows = re.sub(rf"(?<!\S){row}", "\\1\n", line[header.end() :])
    else:
        return line
    return f"{line[: header.start()]}\n{header['names']}\n{rows}"


def uncomment_conda_header(text: str) -> str:
    return re.sub(rf"(?mi)^[ \t]*#[ \t]*(?={_CONDA_HEADER})", "", text)


def take_json_lists(text: str, draft: Draft) -> str:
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
