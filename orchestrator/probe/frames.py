"""A failure's frames are given their distributions, and lose those that only led to the code under test."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import dropwhile, takewhile

from orchestrator.model.signature import Frame, Signature

_RUNNER = re.compile(r"^(?:_pytest|pluggy)/|/python[\d.]+t?/unittest/(?:case|async_case|loader|suite)\.py$")
_IMPORTING = re.compile(r"^<frozen importlib|/python[\d.]+t?/importlib/__init__\.py$")


def with_owners(signature: Signature, owner: Callable[[str], str | None]) -> Signature:
    frames = [frame for frame in signature.frames if "/_firstbad_agent/" not in frame.path]
    if signature.kind in ("signal", "timeout"):
        # A crash's stack starts at the top of the process, far above the test.
        frames = list(takewhile(lambda frame: not _RUNNER.search(frame.path), frames[::-1]))[::-1] or frames
    frames = list(dropwhile(_leads_in, frames)) or frames
    return replace(signature, frames=tuple(_owned(frame, owner) for frame in frames))


def _leads_in(frame: Frame) -> bool:
    return bool(_RUNNER.search(frame.path) or _IMPORTING.search(frame.path))


def _owned(frame: Frame, owner: Callable[[str], str | None]) -> Frame:
    return frame if frame.path.startswith(("/", "<")) else replace(frame, distribution=owner(frame.path))
