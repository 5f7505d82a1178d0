"""Find the paths in a text that say where things lie on somebody's machine.

A report may be made far from the run, so a path is private unless it is known to be the same everywhere.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from orchestrator.model.plain import digest
from orchestrator.model.secrets import Span
from orchestrator.system import folders

ELIDED = "…/"

_LETTER = r"""(?:[^\s/\\"'`:;,()<>\[\]{}|*?&$]|<(?:hash|version|uuid)>)"""
_START = r"(?:(?<![\w/.~<>)\]}*…$-])|(?<=-[IL])|(?<=\\[nt])|(?<=[\s\d]>)|(?<=>>)|(?<=file://))"
_ROOT = rf"(?:{_START}(?:(?:\.\./)+\.\.)?|<(?:path|tmp)>(?=/[^/\n:]{{1,80}}/))/"
_OURS = r"(?:site-packages|dist-packages|firstbad-probe-[\w-]+|envs/[\w<>]+-\d+|resolver(?=/\w+-v\d))"
_PATH = re.compile(
    # A folder's name may have spaces, if quotes or one of our own folders show how far the path goes.
    rf"(?<=[\"'`]){_ROOT}(?:{_LETTER}{{1,255}}+(?: \(?{_LETTER}{{1,80}}+\)?){{0,5}}/)++{_LETTER}*"
    rf"|{_ROOT}(?:{_LETTER}{{1,255}}+(?: {_LETTER}{{1,80}}+){{0,3}}/){{1,30}}?{_OURS}(?:/{_LETTER}*)*+"
    rf"|{_ROOT}{_LETTER}+(?:/{_LETTER}*)*+"
)
_WINDOWS_HOME = re.compile(rf"[A-Za-z]:\\+Users\\+{_LETTER}+")
HOME = re.compile(r"(?:(?:/[^/]+){0,4}?/(?:home\d*|homes|Users)/(?:[a-z]/)?[^/]+|(?:/var)?/root)(?=/|$)")
_SAME_EVERYWHERE = re.compile(
    r"/(?:(?:usr/)?(?:s?bin|lib(?:32|64|exec)?|include|share)|etc|proc|sys|dev(?!/shm/)"
    r"|usr/local/cuda[\d.-]*|opt/rocm[\d.-]*)(?:/|$)"
)
_ROUTE = re.compile(r"/(?:api|v\d+)/|/[^/]*/?$")
_AFTER_A_VERB = re.compile(r"\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|url:) \Z")
_MOUNT = re.compile(r"/(?:mnt|media|scratch|nfs|lustre|gpfs|srv|Volumes)\w*/")
_SHARED = ("/tmp/", "/var/", "/usr/", "/run/", "/dev/")
_ANCHOR = re.compile(
    r".*/(?=(?:site|dist)-packages(?:/|$))|.*/firstbad-probe-[^/]+/|.*/(?=lib(?:64)?/python\d\.\d+t?/)"
)
_FILE = re.compile(
    r".\.(?:py[icx]?|ipynb|so[.\d]*|[choa]|cc|[ch]pp|cuh?|rs|sh|toml|cfg|ini|lock|txt|md|log|jsonl?|ya?ml|xml|html"
    r"|[ct]sv|parquet|arrow|np[yz]|pth?|pkl|bin|safetensors|ckpt|onnx|h5|png|jpe?g|whl|zip|t?gz|tar|sif|sqlite|db|pem)$"
)


class LocalPaths:
    def __init__(self, known: Iterable[str], errors: Iterable[str]) -> None:
        """`known` are folders that the runs had, and `errors` are their failures as they were printed."""
        self._home = str(Path.home()).rstrip("/")
        own = Path.cwd(), Path.home(), folders.cache_folder(), tempfile.gettempdir(), sys.prefix
        places = {str(place).rstrip("/") for place in (*own, *known)}
        deep = {spelt for place in places if place.count("/") > 1 for spelt in (place, quote(place))}
        starts = "|".join(map(re.escape, sorted(deep, key=len, reverse=True))) or "(?!)"
        self._known = re.compile(rf"{_START}(?:{starts})(?![\w-])(?:/{_LETTER}*)*")
        # A signature keeps the last part of a path, which may be the name of a user or of a project.
        self._folder_names = {
            error[span.start : span.end].rstrip("/").rpartition("/")[2]
            for error in errors
            for span in self._whole_paths(error)
            if "/" in error[span.start : span.end]
        }

    def find(self, text: str) -> Iterator[Span]:
        """Yield each private path, with what may be said of it."""
        yield from self._whole_paths(text)
        for found in re.finditer(rf"<(?:path|tmp)>/({_LETTER}+)", text) if ">/" in text else ():
            if found[1] in self._folder_names and not _FILE.search(found[1]):
                yield Span(*found.span(1), _tag(found[1]))

    def find_in_code(self, text: str) -> Iterator[Span]:
        """Yield only the paths that are surely private, as any other may be a route or a name that the code needs."""
        for span in self._whole_paths(text):
            path = text[span.start : span.end]
            top = "/".join(path.split("/")[:3])
            is_here = path[0] == "/" and not path.startswith(_SHARED) and os.path.isdir(top)  # noqa: PTH112 (Path raises if unreadable)
            if is_here or any(kind.match(path) for kind in (self._known, HOME, _WINDOWS_HOME, _MOUNT)):
                yield span

    def _whole_paths(self, text: str) -> Iterator[Span]:
        if "\\" in text:
            yield from (Span(*found.span(), "~") for found in _WINDOWS_HOME.finditer(text))
        if "/" not in text:
            return
        for found in self._known.finditer(text):
            yield self._span(found)
        for found in _PATH.finditer(text):
            path, start = found[0], found.start()
            is_public = _ROUTE.match(path) or _SAME_EVERYWHERE.match(path) or path.startswith("/<")
            if (
                HOME.match(path)
                or _ANCHOR.match(path)
                or not (is_public or _AFTER_A_VERB.search(text, max(start - 9, 0), start))
            ):
                yield self._span(found)

    def _span(self, found: re.Match[str]) -> Span:
        path = found[0] if found[0].endswith("..") else found[0].rstrip(".")
        return Span(found.start(), found.start() + len(path), self._what_is_left(path))

    def _what_is_left(self, path: str) -> str:
        if anchor := _ANCHOR.match(path):
            return ELIDED + path[anchor.end() :]
        folder, _, name = path.rstrip("/").rpartition("/")
        if self._is_home(path.rstrip("/")):
            return "~"
        if not _FILE.search(name):
            return ELIDED + _tag(path)
        return f"~/{name}" if self._is_home(folder) else ELIDED + name

    def _is_home(self, path: str) -> bool:
        return path == self._home or bool(HOME.fullmatch(path))


def _tag(path: str) -> str:
    """Return a name that tells a path from others, so that two failures or two cells do not become one."""
    return f"path-{digest(path)[:4]}"
