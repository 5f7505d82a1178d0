"""Keep a table up to date inside one of the user's files, such as a README."""

from pathlib import Path

from orchestrator.model.errors import BadInput
from orchestrator.system import folders
from orchestrator.system.user_files import UserFiles

START = "<!-- firstbad:start -->"
END = "<!-- firstbad:end -->"


def update_between_markers(path: Path, markdown: str) -> None:
    """Replace what lies between the two markers. The rest of the file keeps its bytes."""
    try:
        with folders.locked(path.resolve().parent):
            files = UserFiles([path])
            files.write({path: _with_table(path, markdown)})
    except OSError as error:
        raise BadInput(f"Cannot update {path}: {error.strerror}.") from error


def _with_table(path: Path, markdown: str) -> bytes:
    old = path.read_bytes()
    start, end = START.encode(), END.encode()
    if old.count(start) != 1 or old.count(end) != 1 or old.index(end) < old.index(start):
        raise BadInput(
            f"{path} must hold {START} and then {END}, once each. Put them where the table belongs."
        )
    head, tail = old[: old.index(start) + len(start)], old[old.index(end) :]
    ending = b"\r\n" if old.partition(b"\n")[0].endswith(b"\r") else b"\n"
    body = ending.join([b"", b"", *markdown.strip().encode().splitlines(), b"", b""])
    return head + body + tail
