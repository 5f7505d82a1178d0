"""Read the PEP 723 block at the top of a script."""

import re
from typing import Any

from orchestrator.model.errors import BadInput
from orchestrator.spec import tables

# Looser than the standard, as a header that is passed over would silently leave the case without packages.
_OPENING = re.compile(r"#\s*///\s*script", re.IGNORECASE)
_CLOSING = re.compile(r"#\s*///")


def read_header(text: str, where: str) -> dict[str, Any]:
    """Return the header's TOML, or an empty table. Errors count lines from the top of the script."""
    lines = [line.rstrip() for line in text.split("\n")]
    starts = [number for number, line in enumerate(lines, 1) if _OPENING.fullmatch(line)]
    if not starts:
        return {}
    start, *others = starts
    if others:
        raise BadInput(
            f"{where}: there is a header at line {start} and another at line {others[0]}. Join them."
        )
    for end in range(start, len(lines)):
        if _CLOSING.fullmatch(lines[end]):
            inside = (re.sub(r"^#\s?", "", line.lstrip()) for line in lines[start:end])
            return tables.parse("\n" * start + "\n".join(inside) + "\n", where)
        if lines[end] and not lines[end].lstrip().startswith("#"):
            break
    raise BadInput(
        f"{where}: the header that starts at line {start} does not end. Close it with a `# ///` line."
    )
