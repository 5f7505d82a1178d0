"""Read the tables that `pip list` and `conda list` print, as columns or as JSON."""

import json
import re
from dataclasses import dataclass, field

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes.conda import CONDA_NAME, add_package
from orchestrator.spec.freezes.draft import Draft
from orchestrator.spec.freezes.entry import PackageEntry, editable, release
from orchestrator.spec.requirements import NAME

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


@dataclass
class TableReader:
    """Read rows, and remember the header above them."""

    draft: Draft
    header: str = ""
    has_ended: bool = False
    column: int | None = None
    """Where the versions start, if the rows so far are aligned."""
    headless: list[tuple[PackageEntry, str]] = field(default_factory=list)

    def finish(self, has_prose: bool) -> None:
        """Add the rows that had no header. Among other text, they may be a table of anything."""
        for entry, line in self.headless:
            if has_prose:
                self.draft.add_doubtful(entry, line)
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
        aligned = row["gap"] != " " and "." in version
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
            self.headless.append((entry, row[0]))
        elif row["gap"] != " ":
            self.column = row.start("version")
            self.draft.add(entry)
        elif self.column == row.start("version") or (self.column is None and "." in version):
            self.draft.add(entry)
        else:
            # A line such as "Step 2" that follows the table.
            self.draft.add_doubtful(entry, row[0])
        return True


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
