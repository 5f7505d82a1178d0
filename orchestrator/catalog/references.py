"""Parse image names, and select and sort their tags."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from orchestrator.model.errors import BadInput

NGC = "nvcr.io"
NGC_REPOSITORY = "nvidia/pytorch"
HUB = "docker.io"
_SHORT = re.compile(r"(\d\d)\.(\d\d?)(-py3[\w-]*)?")
_FULL = re.compile(
    r"(?:([\w-]+[.:][\w.:-]+|localhost|\[[\da-f:]+\](?::\d+)?)/)?([a-z\d]+(?:[._/-]+[a-z\d]+)*)"
    r"(?::([\w*][\w.*-]{0,127}))?(?:@(sha256:[\da-f]{64}))?"
)


@dataclass(frozen=True)
class Reference:
    registry: str
    """The registry is empty if the name relies on Docker's default."""
    path: str
    tag: str = ""
    digest: str = ""

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}".removeprefix("/")

    def at(self, tag: str) -> "Reference":
        return replace(self, tag=tag, digest="")

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return self.repository + tag + digest


def ngc() -> Reference:
    """Return the repository that a short tag such as 24.01 belongs to."""
    root = re.sub(r"^https?://", "", os.environ.get("FIRSTBAD_NGC_REGISTRY") or NGC).strip("/")
    registry, _, path = f"{root}/{NGC_REPOSITORY}".partition("/")
    return Reference(registry, path)


def is_short(text: str) -> bool:
    return bool(_SHORT.fullmatch(text))


def parse(text: str) -> Reference:
    if short := _SHORT.fullmatch(text):
        return ngc().at(f"{short[1]}.{short[2]:0>2}{short[3] or '-py3'}")
    full = _FULL.fullmatch(text)
    # Taken as a name, 2401 or 24.01.1 would be looked for on Docker's default registry.
    if not full or re.fullmatch(r"[\d.]+", text):
        raise BadInput(
            f"{text!r} is not an image. Give an NGC tag such as 24.01, or a reference such as "
            "registry.example.com/team/name:tag, with the name in lower case."
        )
    return Reference(*(part or "" for part in full.groups()))


def version_of(tag: str) -> str:
    """Return the first version number in a tag, such as 12.4.1 for `12.4.1-devel-ubuntu22.04`."""
    found = re.search(r"\d+(\.\d+)*", tag)
    return found[0] if found else ""


def like(ends: Sequence[str], tags: Iterable[str]) -> list[str]:
    """Return the tags that differ from `ends` only in their numbers, oldest first.

    The first number is the version and may always vary. Any other number that all the ends share, such as the
    Ubuntu release, has to match.
    """
    parts = [re.split(r"(\d+(?:\.\d+)*)", end) for end in ends]
    if len({tuple(pieces[::2]) for pieces in parts}) > 1:
        return []
    pattern = "".join(
        "|".join(rf"\d+(?:\.\d+){{{number.count('.')}}}" for number in column).join(("(?:", ")"))
        if position == 1 or len(set(column)) > 1
        else re.escape(column[0])
        for position, column in enumerate(zip(*parts, strict=True))
    )
    return in_order(tag for tag in tags if re.fullmatch(pattern, tag))


def matching(pattern: str, tags: Iterable[str]) -> list[str]:
    """Return the tags that match a pattern, oldest first. `*` stands for a version.

    With no pattern, match NGC's `YY.MM-py3` if there are such tags, and bare versions otherwise.
    """
    tags = list(tags)
    if not pattern:
        pattern = "*-py3" if any(fnmatchcase(tag, "[0-9]*-py3") for tag in tags) else "*"
    wanted = re.escape(pattern).replace(r"\*", r"v?\d+(\.\d+)*")
    return in_order(tag for tag in tags if re.fullmatch(wanted, tag))


def in_order(tags: Iterable[str]) -> list[str]:
    def numbers(tag: str) -> list[list[int]]:
        return [list(map(int, number.split("."))) for number in re.findall(r"\d+(?:\.\d+)*", tag)]

    return sorted(set(tags), key=lambda tag: (numbers(tag), tag))


def nearest_tags(tag: str, tags: Iterable[str]) -> str:
    """Return a sentence that names the tag's neighbours, with a leading space, or an empty string."""
    row = like([tag], [tag, *tags])
    position = row.index(tag)
    around = [*row[max(position - 1, 0) : position], *row[position + 1 : position + 2]]
    return f" The nearest {'are' if len(around) > 1 else 'is'} {' and '.join(around)}." if around else ""
