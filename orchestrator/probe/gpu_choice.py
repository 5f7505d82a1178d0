"""Some commands choose their GPUs themselves, whatever they were assigned. This module finds out which.

`deepspeed --num_gpus 1` always runs on GPU 0, for example. Such a probe has to hold the GPUs that it will use.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from orchestrator.model.machine import Gpu
from orchestrator.model.recipe import Launch

if TYPE_CHECKING:
    from orchestrator.probe.records import GpuRecord

# A launcher's own options end at the script, whose options may have the same names.
_OPTIONS = r"(?:\s+-[^\s;&|]+(?:\s+(?!\S*\.py\b)[^-\s;&|][^\s;&|]*)?)*?\s+"
_DEEPSPEED = rf"(?:^|[\s/;&|(])(?:deepspeed(?:\.launcher\.runner)?|ds){_OPTIONS}"
_LIST = r"""["']?(?:localhost:)?(?P<list>\d+(?:,\d+)*)(?![\w-])["']?"""
_PATTERNS = (
    rf"{_DEEPSPEED}(?P<words>--num_(?:gpus|accelerators)[= ](?P<count>[1-9]\d{{0,2}}))\b",
    rf"{_DEEPSPEED}(?P<words>(?:--include|-i)[= ]{_LIST})",
    rf"\baccelerate[ -]launch{_OPTIONS}(?P<words>--gpu[_-]ids[= ]{_LIST})",
    rf"\b(?P<words>CUDA_VISIBLE_DEVICES={_LIST})",
)
_NAME = re.compile(r"0|[1-9][0-9]*|(?:GPU|MIG)-\S+")
_UNSEEN = "its own CUDA_VISIBLE_DEVICES, or a launcher's option such as --num_gpus"


@dataclass(frozen=True)
class GpuChoice:
    names: tuple[str, ...] = ()
    """The chosen GPUs, as `CUDA_VISIBLE_DEVICES` would name them inside the probe."""
    by: str = _UNSEEN
    """The case chose them with these words."""

    def joined(self, other: "GpuChoice") -> "GpuChoice":
        return GpuChoice(
            tuple(dict.fromkeys([*self.names, *other.names])), self.by if self.names else other.by
        )

    def sentence(self, consequence: str) -> str:
        return (
            f"The case chooses GPU {', '.join(self.names)} with {self.by}, {consequence}. "
            "Take that out, and ask for a number of GPUs with `gpus` or --gpus."
        )


class LeftItsGpus(Exception):
    """A probe turned to GPUs that it did not hold, so its run does not count."""

    def __init__(self, choice: GpuChoice) -> None:
        super().__init__()
        self.choice = choice


def written_choice(launch: Launch) -> GpuChoice:
    """Return the choice that can be read from the command and its variables, before anything runs."""
    lines = [" ".join(launch.command)] if launch.script is None else []
    lines.append(f"CUDA_VISIBLE_DEVICES={launch.variables.get('CUDA_VISIBLE_DEVICES', '')}")
    choice = GpuChoice()
    for found in (match for line in lines for pattern in _PATTERNS for match in re.finditer(pattern, line)):
        count = found.groupdict().get("count")
        names = map(str, range(int(count))) if count else found["list"].split(",")
        choice = choice.joined(GpuChoice(tuple(names), f"`{found['words']}`"))
    return choice


def check_stayed(records: Iterable["GpuRecord"], held: Sequence[Gpu], launch: Launch) -> None:
    """Raise LeftItsGpus if one of the probe's processes named a GPU that the probe does not hold."""
    choice = GpuChoice()
    for record in records:
        names = tuple(takewhile(_NAME.fullmatch, map(str.strip, record.visible.split(","))))
        strayed = not all(any(gpu.is_called(name) for gpu in held) for name in names)
        # A test may set the variable only to see it parsed. That matters only if the case has to be on a GPU.
        if strayed and (launch.gpus or record.driver or not record.exited):
            choice = choice.joined(GpuChoice(names))
    if choice.names:
        raise LeftItsGpus(choice)
