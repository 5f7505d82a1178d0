"""Add lines to a constraints file that may already hold the user's own."""

import json
import re
from collections.abc import Sequence
from textwrap import indent

from orchestrator.model.requirement import name_of


def with_constraints(data: bytes, lines: Sequence[str]) -> bytes:
    """Append the lines, and comment out older lines about the same packages, which would conflict.

    The file keeps its encoding and its line ends.
    """
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogateescape")
    names = set(map(name_of, lines))

    def is_replaced(entry: str) -> bool:
        return entry not in lines and name_of(re.split(r"\s#|\s--|\\", entry)[0].strip()) in names

    # A backslash continues an entry on the next line.
    entries = re.split(r"(?<!\\)\n", "\n".join(text.splitlines())) if text else []
    old = [indent(entry, "# ") if is_replaced(entry) else entry for entry in entries]
    new = "".join(f"{entry}\n" for entry in (*old, *(line for line in lines if line not in old)))
    return new.replace("\n", "\r\n" if "\r\n" in text else "\n").encode(encoding, "surrogateescape")
