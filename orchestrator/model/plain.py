"""Model values as plain data, for the store, for workers and for hashing."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
_JSON_STRING = re.compile(r'"(?>[^"\\]|\\.)*+"')


@cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def to_json(value: object) -> str:
    kind: type = type(value)
    return _adapter(kind).dump_json(value).decode()


def from_json(kind: type[T], text: str) -> T:
    key: type = kind
    value: T = _adapter(key).validate_json(text)
    return value


def in_json_strings(document: str, change: Callable[[str], str]) -> str:
    """Change the strings of a JSON document, and leave all else as it is written."""

    def changed(found: re.Match[str]) -> str:
        text = json.loads(found[0])
        return found[0] if (new := change(text)) == text else json.dumps(new)

    return _JSON_STRING.sub(changed, document)


def digest(*parts: object) -> str:
    """Return a hash of JSON-like parts that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
