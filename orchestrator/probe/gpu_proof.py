"""Check that a probe can use the GPUs that it was given, as seen from inside its own environment.

Without a driver, torch falls back to the CPU in silence, and the pass would be published as a GPU result.
"""

import re
import shutil
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.catalog import amd, gpus, nvidia
from orchestrator.catalog.gpu_report import SCRIPT, GpuReport, read_report
from orchestrator.envs.environment import Environment, Invocation
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.machine import Gpu, Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.model.plain import digest
from orchestrator.model.probe import Result
from orchestrator.probe.gpu_choice import check_stayed
from orchestrator.probe.records import Records
from orchestrator.probe.workspace import Order
from orchestrator.system.watch import Watch

LIMIT = 300.0
"""One check gets this many seconds. The first import of torch from a network file system can take minutes."""
_TORCH_AND_ITS_LIBRARIES = re.compile(r"torch$|nvidia-|cuda-|rocm")
_TRACE = "loader-trace"
_SOUGHT_DRIVER = re.compile(rb"libcuda|libamdhip|libhsa")


@dataclass(frozen=True)
class GpuProblem:
    """A reason why a probe cannot use its GPUs."""

    reason: str
    lasting: bool = False
    """Whether the lock and the kind of host settle it, so that another try would not help."""
    never_meant: bool = False
    """Whether the host or the build has no support for the GPUs at all, as opposed to a broken one."""
    library_missing: bool = False
    torch_says: str = ""
    """A reproducer that needs the GPU would fail with these words."""


class GpuProof:
    """The check of one run of one probe. `proven` remembers which torch builds have passed on this host."""

    def __init__(self, order: Order, machine: Machine, proven: set[str], watch: Watch) -> None:
        self._lock, self._launch = order.lock, order.launch
        self._machine, self._proven, self._watch = machine, proven, watch
        self._gap: GpuProblem | None = None
        self._driver_unused = False
        self.loaded_driver: bool | None = None
        """Whether the run loaded the GPU's driver. None if it had a process whose end the agent did not see."""

    def before(self, environment: Environment, invocation: Invocation) -> Invocation:
        """Return the invocation to run. Raise Unmet or Trouble if its run could not count."""
        self._gap = gap = self._find_gap(environment, invocation) if invocation.gpus else None
        if not gap or self._may_use_cpu(gap) or self._is_expected(gap):
            return invocation
        if gap.library_missing and gap.lasting and not (self._lock.image or gpus.has_framework(self._lock)):
            # The case may not use CUDA at all. The dynamic loader's trace will tell.
            trace = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(invocation.scratch / _TRACE)}
            return replace(invocation, variables={**invocation.variables, **trace})
        if gap.library_missing and self._launch.script is None:
            return invocation  # A command may set its own library path, as with `module load`.
        raise self._refusal(gap)

    def after(self, environment: Environment, invocation: Invocation, records: Records) -> None:
        """Raise LeftItsGpus if the run used other GPUs. Where the driver was missing, see what the run did."""
        if not invocation.gpus:
            return
        check_stayed(records.gpus, invocation.gpus, self._launch)
        loaded = [Path(record.driver).parent for record in records.gpus if record.driver]
        is_all_seen = self._launch.script and records.gpus and all(record.exited for record in records.gpus)
        if loaded or (is_all_seen and not any(use == "runs" for use, _ in records.uses)):
            self.loaded_driver = bool(loaded)
        if self._gap and self._gap.library_missing and loaded:
            path = [str(loaded[0]), invocation.variables.get("LD_LIBRARY_PATH")]
            variables = {**invocation.variables, "LD_LIBRARY_PATH": ":".join(filter(None, path))}
            self._gap = self._find_gap(environment, replace(invocation, variables=variables))
        elif traces := list(invocation.scratch.glob(f"{_TRACE}.*")):
            self._driver_unused = not any(_SOUGHT_DRIVER.search(trace.read_bytes()) for trace in traces)

    def weigh(self, result: Result) -> Result:
        """Return the result if it counts. Otherwise raise Unmet or Trouble."""
        if (gap := self._gap) is None:
            return result
        if self._may_use_cpu(gap):
            warning = f"{self._launch.case} ran without a GPU. {gap.reason}"
            return replace(result, warnings=(*result.warnings, warning))
        failure = result.signature if result.outcome is Outcome.FAIL else None
        if failure and self._is_expected(gap) and failure.matches(self._launch.expect or ""):
            return result
        raise self._refusal(gap)

    def _may_use_cpu(self, gap: GpuProblem) -> bool:
        return self._driver_unused or (gap.never_meant and self._launch.gpus is None)

    def _is_expected(self, gap: GpuProblem) -> bool:
        return bool(gap.torch_says and self._launch.expect and re.search(self._launch.expect, gap.torch_says))

    def _refusal(self, gap: GpuProblem) -> Unmet | Trouble:
        hint = " If the case needs no GPU, say so with --gpus 0." if self._launch.gpus is None else ""
        return (Unmet if gap.lasting else Trouble)(gap.reason + hint)

    def _find_gap(self, environment: Environment, invocation: Invocation) -> GpuProblem | None:
        self._watch.say("checking the GPU")
        held = invocation.gpus
        # The case's own variables may narrow what it holds, but not below what it asked for.
        narrowed = gpus.visible(held, invocation.variables.get("CUDA_VISIBLE_DEVICES"))
        expected = narrowed if len(narrowed) >= (self._launch.gpus or 1) else tuple(held)
        report = self._ask(held[0].vendor, environment, invocation)
        if gap := self._driver_gap(report, expected):
            return gap
        stack = [
            dist.identity for dist in self._lock.distributions if _TORCH_AND_ITS_LIBRARIES.match(dist.name)
        ]
        image = self._lock.image and self._lock.image.digest
        key = digest(
            stack, image, self._lock.python_build, self._launch.variables, [gpu.model for gpu in held]
        )
        if key in self._proven or self._lock.cuda == "cpu" or not gpus.rests_on_torch(self._lock):
            return None
        # A torch that is absent or cannot be imported gives no report. The reproducer will show that itself.
        if report := self._ask("torch", environment, invocation):
            if gap := _torch_gap(report, expected):
                return gap
            self._proven.add(key)
        elif "torch" not in self._lock.versions:
            self._proven.add(key)
        return None

    def _driver_gap(self, report: GpuReport | None, expected: tuple[Gpu, ...]) -> GpuProblem | None:
        place = "container" if self._lock.image else "environment"
        is_amd = expected[0].vendor == "AMD"
        if report is None:
            return GpuProblem(f"The GPU's driver crashed or hung when it was started in the probe's {place}.")
        if not report.loaded:
            absent = is_amd or not self._machine.driver_library.found
            cure = (
                nvidia.NO_LIBRARY_CURE if absent else f"Check that the {place} is given the driver's files."
            )
            if is_amd:
                cure = "Choose a ROCm build of torch, as in --cuda rocm6.4."
            why = "was not found" if report.said.endswith("such file or directory") else "does not load"
            reason = f"The GPU's driver {why} in the probe's {place}. {cure} ({report.said})"
            return GpuProblem(reason, lasting=absent, never_meant=absent, library_missing=True)
        if report.error:
            words, cure = (
                (f"Error {report.error}", amd.ACCESS_CURE) if is_amd else nvidia.explain(report.error)
            )
            too_old = bool(self._lock.image) and not is_amd and report.error in nvidia.TOO_OLD
            if too_old:
                cure = "The image needs another NVIDIA driver than this host has."
            reason = f"The GPU's driver does not start in the probe's {place} ({words}). {cure}"
            return GpuProblem(reason, lasting=too_old, torch_says=words)
        return _other_gpus(report, expected, place)

    def _ask(self, whom: str, environment: Environment, invocation: Invocation) -> GpuReport | None:
        script = shutil.copy(SCRIPT, invocation.scratch)
        printed = bytearray()
        deadline = time.monotonic() + LIMIT

        def stop() -> signal.Signals | None:
            return signal.SIGKILL if self._watch.cancelled.is_set() or time.monotonic() > deadline else None

        environment.run(replace(invocation, argv=["python", str(script), whom]), printed.extend, stop)
        self._watch.check()
        return read_report(printed.decode(errors="replace"))


def _other_gpus(report: GpuReport, expected: tuple[Gpu, ...], place: str) -> GpuProblem | None:
    if report.count != len(expected):
        return GpuProblem(
            f"The probe was given {counted(len(expected), 'GPU')}, but its {place} sees {report.count}. "
            "Check that nothing there sets CUDA_VISIBLE_DEVICES."
        )
    if any(map(report.lacks, expected)):
        return GpuProblem(
            f"The probe's {place} sees another GPU than the one that it was given. {nvidia.ORDER_CURE}"
        )
    return None


def _torch_gap(report: GpuReport, expected: tuple[Gpu, ...]) -> GpuProblem | None:
    gpu = expected[0]
    if not report.count and report.vendor != gpu.vendor:
        reason = gpus.wrong_build("This build of torch", gpu)
        return GpuProblem(reason, lasting=True, never_meant=True, torch_says=report.said)
    if not report.count:
        said = report.said.strip().partition("\n")[0].rstrip(".") or "it gives no reason"
        reason = f"The driver works, but torch finds no GPU: {said}."
        return GpuProblem(reason, lasting="too old" in said, torch_says=report.said)
    for gpu in expected:
        if not gpus.has_code_for(gpu, report.architectures):
            reason = (
                f"This build of torch has no code for the {gpu.model} (compute capability {gpu.capability})."
            )
            return GpuProblem(reason, lasting=True, torch_says=gpus.NO_KERNEL_IMAGE)
    return None
