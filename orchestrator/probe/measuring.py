"""Measure the quantity that a probe's case compares."""

import base64
import codecs
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.catalog import nvidia
from orchestrator.envs.environment import Invocation
from orchestrator.model.machine import Gpu
from orchestrator.model.quantity import ARRAY_FILES, MOST_MEASURED, VERSION, Measurement, Quantity
from orchestrator.model.secrets import Secrets
from orchestrator.model.size import show_size
from orchestrator.probe.output import COLOUR

_MODULES = "FIRSTBAD_MODULES"
_MEBIBYTE = 2**20
_WINDOW = 1_000_000
"""A match of a metric's pattern may be this many characters long."""
_UNIT = re.compile(r" ?((?:[^\W\d]|[%°/]){1,12})")
_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)


class Meter:
    def __init__(self, quantity: Quantity, invocation: Invocation) -> None:
        self._quantity, self._scratch, self._work = quantity, invocation.scratch, invocation.folder
        self._folder, self._file = self._scratch / "meter", self._work / quantity.detail
        self._on_gpus: list[int] = []
        self._metric = Metric(quantity.detail) if quantity.kind == "metric" else None

    def feed(self, chunk: bytes) -> None:
        if self._metric:
            self._metric.feed(chunk)

    def prepare(self, invocation: Invocation) -> Invocation:
        """Return an invocation that leaves behind what `read` needs."""
        kind = self._quantity.kind
        self._folder.mkdir()
        # Python would otherwise print a set of strings in another order each time.
        variables = {"PYTHONHASHSEED": "0", **invocation.variables}
        if kind == "modules":
            variables[_MODULES] = str(self._folder)
        if kind == "file" and self._is_inside() and self._file.is_file():
            self._file.unlink()  # The user's copy is from an earlier run.
        script = self._scratch / "agent" / "_firstbad_agent" / "meter.py"
        meter = ("python", "-I", "-S", str(script), str(self._folder), kind, str(MOST_MEASURED))
        is_metered = kind == "output" or self._quantity.is_cost
        return replace(invocation, variables=variables, through=meter if is_metered else ())

    @contextmanager
    def watching(self, gpus: Sequence[Gpu]) -> Iterator[None]:
        """Note the memory in use on the probe's GPUs, before it starts and all the while that it runs."""
        with nvidia.sampling(
            gpus if self._quantity.kind == "memory" else (), slackens=False
        ) as self._on_gpus:
            yield

    def read(self, secrets: Secrets, environment: Path, versions: Mapping[str, str]) -> Measurement:
        quantity = self._quantity
        if self._metric:
            return self._metric.read(secrets)
        if quantity.kind == "modules":
            files = sorted(self._folder.iterdir(), key=lambda file: file.stat().st_size)
            return Measurement(files[-1].read_text() if files else "")
        if quantity.is_cost:
            return self._usage()
        is_file = quantity.kind == "file"
        path, name = (self._file, quantity.detail) if is_file else (self._folder / "output", "The output")
        if not path.is_file():
            return Measurement(problem=f"{name} was not written.{self._written() if is_file else ''}")
        if is_file and not self._is_inside():
            return Measurement(
                problem=f"{name} lies in linked data, which all runs share. Write it elsewhere."
            )
        has_arrays = path.suffix.lower() in ARRAY_FILES
        if path.stat().st_size > MOST_MEASURED:
            return Measurement(
                problem=f"{name} is over the limit of {show_size(MOST_MEASURED)}. Keep a part or a summary."
            )
        content = path.read_bytes()
        if has_arrays and _holds_secret(content, secrets):
            return Measurement(
                problem=f"{name} holds a secret, so it cannot be stored. Leave that out of it."
            )
        if has_arrays:
            return Measurement(base64.b64encode(content).decode())
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
        )
        if is_file and "\0" in text:
            return Measurement(problem=f"{name} is neither text nor a .npy, .npz or .safetensors file.")
        text = text.replace(str(self._scratch), "<scratch>").replace(str(environment), "<environment>")
        return without_versions(secrets.hide(text), versions)

    def _usage(self) -> Measurement:
        if not (file := self._folder / "usage").is_file():
            return Measurement(problem="The run was ended before it could be measured.")
        seconds, peak = map(float, file.read_text().split())
        if self._quantity.kind == "time":
            return Measurement(f"time {seconds:.6f}")
        lines = [f"memory {peak / _MEBIBYTE:.3f}"]
        if self._on_gpus:
            lines.append(f"GPU {max(self._on_gpus) - self._on_gpus[0]}")
        return Measurement("\n".join(lines))

    def _is_inside(self) -> bool:
        return self._file.resolve().is_relative_to(self._scratch.resolve())

    def _written(self) -> str:
        work = self._work
        alike = sorted(
            str(path.relative_to(work)) for path in work.rglob("*") if path.suffix == self._file.suffix
        )
        return f" The working folder has {', '.join(alike[:5])}." if alike and self._file.suffix else ""


def without_versions(text: str, versions: Mapping[str, str]) -> Measurement:
    """Hide the versions that a script prints. One that looks like a number needs a word before it that says so."""
    patterns, hidden = [], []
    for name, version in versions.items():
        if version in text:
            word = re.escape(name).replace(r"\-", "[-_]")
            lead = "" if version.count(".") > 1 else rf"(?:\b{word}|version_*)[\s:=\"'(]*v?|\bv"
            patterns.append(rf"(?:{lead})(?<![\d.])({re.escape(version)}(?:\+[\w.]+)?)(?!\.?\d)")

    def hide(found: re.Match[str]) -> str:
        hidden.append(found[found.lastindex or 0])
        return found[0].removesuffix(hidden[-1]) + VERSION

    text = re.sub("|".join(patterns), hide, text, flags=re.IGNORECASE) if patterns else text
    return Measurement(text, versions=tuple(hidden))


def _holds_secret(arrays: bytes, secrets: Secrets) -> bool:
    """Return whether a file of arrays has a secret as bytes, or as one of NumPy's strings."""
    wanted = [
        value.encode(encoding, "replace")
        for value in secrets.distinct.values.values()
        for encoding in ("utf-8", "utf-32-le")
    ]
    parts = [arrays]
    if wanted:
        with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(io.BytesIO(arrays)) as archive:
            parts += map(archive.read, archive.namelist())
    return any(value in part for part in parts for value in wanted)


class Metric:
    """The last match of a pattern in the whole output, of which the log keeps only the head and the tail."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text, self._start = "", 0
        self._found: re.Match[str] | None = None

    def feed(self, chunk: bytes) -> None:
        self._text += self._decoder.decode(chunk)
        if len(self._text) > 3 * _WINDOW:
            # A character is kept before the start, so that `^` and `\b` mean what they did.
            start = self._search(unfinished=_WINDOW)
            self._text, self._start = self._text[max(start - 1, 0) :], min(start, 1)

    def read(self, secrets: Secrets) -> Measurement:
        self._search(unfinished=0)
        pattern, found = self._pattern.pattern, self._found
        if not found:
            last = secrets.hide(self._text).strip().rpartition("\n")[2][:200]
            ending = f"It ends with: {last}" if last else "It is empty."
            return Measurement(problem=f"The pattern `{pattern}` matches nothing in the output. {ending}")
        group = secrets.hide(found[1] or "")
        number = re.sub(r"(?<=\d)[,_](?=\d{3}\b)", "", group.strip().rstrip(".,;"))
        if not _NUMBER.fullmatch(number):
            return Measurement(
                problem=f"The first group of `{pattern}` is {group[:80]!r}, which is not a number."
            )
        unit = _UNIT.match(secrets.hide(found.string[found.end(1) :]))
        return Measurement(repr(float(number)), unit=unit[1] if unit else "")

    def _search(self, unfinished: int) -> int:
        """Note the last match, except in so much of the end as may be cut short. Return where to go on from."""
        self._text = COLOUR.sub("", self._text).replace("\r", "\n")
        start = end = max(len(self._text) - unfinished, self._start)
        for found in self._pattern.finditer(self._text, self._start):
            if found.start() > end:
                break
            self._found, start = found, max(end, found.end())
        return start
