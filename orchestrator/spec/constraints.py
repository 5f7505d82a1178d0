"""Add lines to a constraints file that may already hold the user's own."""

from collections.abc import Sequence

from orchestrator.model.requirement import name_of


def with_constraints(text: str, lines: Sequence[str]) -> str:
    """Append the lines, and comment out older lines about the same packages, which would conflict."""
    names = set(map(name_of, lines))
    old = [
        f"# {line}" if line not in lines and name_of(line.partition(" #")[0].strip()) in names else line
        for line in text.splitlines()
    ]
    return "".join(f"{line}\n" for line in (*old, *(line for line in lines if line not in old)))
