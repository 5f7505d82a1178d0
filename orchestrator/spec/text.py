"""Read a user's file as text, with a clear message for whatever goes wrong."""

import json
import os
import tomllib
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from orchestrator.model.errors import BadInput, nearest

MAX_BYTES = 20_000_000


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Return the text of a file or pipe, with no byte-order mark and with `\\n` line ends."""
    data = _read_bytes(path, limit)
    not_text = BadInput(f"{path} is not UTF-8 or UTF-16 text. If it is the right file, save it as UTF-8.")
    try:
        # Despite its home, this only tells UTF-8, UTF-16 and UTF-32 apart, by the first bytes.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def optional_toml(path: Path) -> dict[str, Any]:
    """Return the tables of a TOML file, or none if there is no such file."""
    return tomllib.loads(read_text(path)) if path.is_file() else {}


def read_script(path: Path) -> str:
    """Return the text of a Python file, which has to be in an encoding that Python itself reads."""
    if is_pipe(path):
        raise BadInput(f"{path} is a pipe, and a script is run many times. Save it as a file.")
    try:
        text = decode_source(_read_bytes(path, MAX_BYTES))
    except (SyntaxError, UnicodeError, LookupError):
        text = "\0"
    if "\0" in text:
        raise BadInput(f"Python cannot read {path}. If it is the right file, save it as UTF-8.")
    return text


def user_path(text: str | Path) -> Path:
    """Return the path with `~` expanded, unless it names a user who does not exist."""
    try:
        return Path(text).expanduser()
    except (RuntimeError, ValueError):
        return Path(text)


def exists(path: Path) -> bool:
    """Return whether a path exists. Unlike `Path.exists`, this does not raise for a name that is too long."""
    return os.path.exists(path)  # noqa: PTH110


def is_pipe(path: Path) -> bool:
    """Return whether a path is a pipe or a here-document, which some shells keep in a deleted file."""
    return exists(path) and not (path.resolve().is_file() or path.is_dir())


def folder_of(path: Path) -> Path:
    """Return the folder that paths inside a file are relative to. For a pipe, that is the working folder."""
    return Path.cwd() if is_pipe(path) else path.resolve().parent


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        neighbours = (entry.name for entry in path.parent.glob("*"))
        raise BadInput(f"{path} does not exist.{nearest(path.name, neighbours)}") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise BadInput(f"{str(path)!r} is not a file name.") from None
    if len(data) > limit:
        raise BadInput(f"{path} is over the limit of {limit:,} bytes. Check that it is the right file.")
    return data
