"""Read uv's report of a failed build: which package it was, and the error at the root of it."""

import re
import textwrap

from packaging.utils import canonicalize_name

from orchestrator.model.normalise import normalise, shorten
from orchestrator.model.observation import FailedBuild
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.root import root_failure

_PACKAGE = re.compile(r"Failed to (?:download and )?build `([\w.-]+)(?:==([^`]+)| @ [^`]+)?`")
_BACKEND = "The build backend returned an error"
_OUTPUT = re.compile(r"^ *\[(?:stdout|stderr)\]$", re.MULTILINE)
_COMPILER = re.compile(
    r"^(?:\S*/)?(\S+?):\d+(?::\d+)?: ((?:fatal )?error: .*)|^(error\[E\d+\]: .*)", re.MULTILINE
)
_CYTHON = re.compile(r"^(?:\S*/)?(\S+\.(?:pyx|pxd|pxi)):\d+:\d+: (.*)", re.MULTILINE)
_COMPLAINT = re.compile(r"^(?:error in |error: |ERROR: |CMake Error).*", re.MULTILINE)


def failed_build(log: str) -> FailedBuild | None:
    """Return the failure, if a package's own build code ran and failed. A conflict among its tools is none."""
    before, backend, after = log.partition(_BACKEND)
    packages = _PACKAGE.findall(before)
    if not backend or not packages:
        return None
    name, version = packages[-1]
    streams = _OUTPUT.split(after.partition("\nhint:")[0])[1:]
    printed = "\n".join(textwrap.dedent(stream).strip() for stream in streams)
    return FailedBuild(canonicalize_name(name), version or None, _root_error(printed, streams[-1:]))


def _root_error(printed: str, last: list[str]) -> Signature:
    """A compiler's first complaint says more than the exception that tells of its exit code."""
    if found := _COMPILER.search(printed) or _CYTHON.search(printed):
        line = ": ".join(filter(None, found.groups()))
    elif raised := root_failure(printed):
        # Its frames are those of tools, which no lock owns, so they would pass for the user's own lines.
        return Signature(raised.kind, raised.text, raised.printed)
    else:
        said = _COMPLAINT.findall(printed)[-1:] or "".join(last).strip().splitlines()
        line = said[0] if said else "The build failed without a message."
    return Signature("text", shorten(normalise(line)), line)
