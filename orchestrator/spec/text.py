"""A user's file as text."""

import json
from pathlib import Path

from orchestrator.model.errors import BadInput, nearest

MAX_BYTES = 20_000_000


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The text of a file or pipe, with no byte-order mark and with `\\n` line ends."""
    data = _read_bytes(path, limit + 1)
    if len(data) > limit:
        raise BadInput(f"{path} is over the limit of {limit:,} bytes. Check that it is the right file.")
    not_text = BadInput(f"{path} is not UTF-8 or UTF-16 text. If it is the right file, save it as UTF-8.")
    try:
        # Despite its home, this only tells UTF-8, UTF-16 and UTF-32 apart, by the first bytes.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except FileNotFoundError:
        neighbours = (entry.name for entry in path.parent.glob("*"))
        raise BadInput(f"{path} does not exist.{nearest(path.name, neighbours)}") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise BadInput(f"{str(path)!r} is not a file name.") from None
