"""Change the pins of a requirements file, and keep all else: comments, order, markers and line ends."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput
from orchestrator.model.versions import as_version, minor_of
from orchestrator.spec.requirements import logical_lines

Hashes = Callable[[str, str], Sequence[str]]
"""This returns the SHA-256 of each file of a release."""

_PIN = re.compile(
    r"(?:^|(?<=\r))[ \t]*(?P<name>[A-Za-z0-9][\w.-]*)[ \t]*(?:\[[^\]\n]*\])?"
    r"[ \t]*==[ \t]*(?P<version>[\w.!+-]+)(?![\w.!+*-])"
    r"(?:[ \t]*;(?P<marker>(?:(?!--hash)[^\\#\r\n])*[^\s\\#]))?"
    r"(?P<hashes>(?:(?:[ \t]*\\(?:\r\n?|\n))?[ \t]*--hash[= \t]+\w+:\w+)*)",
    re.MULTILINE,
)
_HASH = re.compile(r"(?P<before>.*?--hash[= \t]+)\w+:\w+", re.DOTALL)


def with_pins(
    data: bytes, versions: Mapping[str, str], add: Sequence[str], python: str, hashes: Hashes
) -> bytes:
    """Return the file with each pin moved to its version, and with new lines for the packages in `add`.

    A line whose marker is for another Python or platform stays, since it was not run.
    """
    encoding = json.detect_encoding(data)
    text = data.decode(encoding)
    end = next((one for one in ("\r\n", "\r") if one in text), "\n")
    setting = {"python_full_version": python, "python_version": minor_of(python)}

    def hashed(name: str, version: str, before: str) -> str:
        return "".join(f"{before}sha256:{one}" for one in sorted(hashes(name, version)))

    def moved(pin: re.Match[str]) -> str:
        name, old = canonicalize_name(pin["name"]), as_version(pin["version"])
        if name not in versions or not old or (pin["marker"] and not Marker(pin["marker"]).evaluate(setting)):
            return pin[0]
        if as_version(old.public) == as_version(versions[name]):
            return pin[0]
        version = versions[name] + (f"+{old.local}" if old.local else "")
        first = _HASH.match(pin["hashes"])
        head, middle = (
            text[pin.start() : pin.start("version")],
            text[pin.end("version") : pin.start("hashes")],
        )
        return head + version + middle + (hashed(name, version, first["before"]) if first else "")

    style = _HASH.match(next((pin["hashes"] for pin in _PIN.finditer(text) if pin["hashes"]), ""))
    new = _PIN.sub(moved, text)
    for name in add:
        new += "" if new.endswith(("\r", "\n")) or not new else end
        new += (
            f"{name}=={versions[name]}"
            + (hashed(name, versions[name], style["before"]) if style else "")
            + end
        )
    for number, line in logical_lines(new.replace(end, "\n")):
        with suppress(InvalidRequirement):
            need = Requirement(line)
            version = (
                versions.get(canonicalize_name(need.name))
                if not need.marker or need.marker.evaluate(setting)
                else None
            )
            if (
                version
                and "+" not in str(need.specifier)
                and not need.specifier.contains(version, prereleases=True)
            ):
                raise BadInput(
                    f"Line {number}, {line!r}, cannot be moved to {version}. Write it as NAME==VERSION."
                )
    return new.encode(encoding)
