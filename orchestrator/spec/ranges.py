"""Change the ranges in a pyproject.toml, and keep its layout."""

import re
from collections.abc import Collection, Mapping

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.items import String

from orchestrator.model.errors import BadInput
from orchestrator.model.phrases import listed
from orchestrator.spec.pins import Statement

_RANGE = re.compile(
    r"(?P<head>\s*[\w.-]+(?:\s*\[[^\]]*\])?\s*?(?:\s*\()?(?:\s+(?=[<>=!~]))?)(?P<range>[^;)]*?)(?P<tail>\s*(?:[;)].*)?)",
    re.DOTALL,
)


def with_ranges(data: bytes, ranges: Mapping[Requirement, str], extras: Collection[str]) -> bytes:
    """Return the file with a new range on each line that is one of these requirements."""
    try:
        text = data.decode()
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        document = tomlkit.parse(text.removeprefix(mark))
    except ValueError:
        raise BadInput(
            "pyproject.toml cannot be edited. Save it as UTF-8, with LF or CRLF line ends, as TOML requires."
        ) from None
    project = document.get("project", {})
    optional = project.get("optional-dependencies", {})
    lists = [
        project.get("dependencies", []),
        *(optional[extra] for extra in optional if canonicalize_name(extra) in extras),
    ]
    left = dict(ranges)
    for lines in lists:
        for at, line in enumerate(lines):
            need = Statement(line).need
            if need and (new := ranges.get(need)) and (parts := _RANGE.fullmatch(line)):
                left.pop(need, None)
                spaced = new.replace(",", ", ") if ", " in parts["range"] else new
                changed = parts["head"] + spaced + parts["tail"]
                lines[at] = String.from_raw(changed, line.type)
    if left:
        names = listed([need.name for need in left])
        raise BadInput(f"The [project] table of pyproject.toml does not declare {names}.")
    return (mark + tomlkit.dumps(document)).encode()
