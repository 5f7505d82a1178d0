"""Name a GPU's errors by their cause, and run again to undo what they hide.

CUDA reports a kernel's fault at some later call, and then at every further call of that process. So the place of
such an error is chance, and the tests after it say nothing.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from orchestrator.model.checks import Checks, Scope, test_of
from orchestrator.model.normalise import shorten
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.model.signature import Signature, of_tests
from orchestrator.probe.logs.trouble import GPU_MEMORY

SYNCHRONOUS = {"CUDA_LAUNCH_BLOCKING": "1"}
MOST_FRESH_PROCESSES = 6

_ASSERT = "device-side assert triggered"
# The runtime's words for the errors after which a context cannot be used.
_FAULT = re.compile(
    rf"(?i:cuda)[^:]{{0,40}}[: ] ?'?({_ASSERT}|an illegal (?:memory access|instruction) was encountered"
    r"|misaligned address|unspecified launch failure|hardware stack error|invalid program counter"
    r"|operation not supported on global/shared address space|the launch timed out and was terminated)"
)
_OF_A_LIBRARY = re.compile(r"CU[A-Z]+_STATUS_|CUFFT_|unhandled cuda error|unable to find an engine")
"""A library may be the first to meet a failed assertion, and has only its own words for it."""
_KERNEL_LINE = re.compile(r"block: \[[\d,]+\], thread: \[[\d,]+\] Assertion `(.*)` failed")
_KERNEL = re.compile(r"\.(?:cu|cuh|h|hpp|cpp):\d+: .*?(\w+)(?:[(<]|: )")
_LONGEST = 2000
_OUT_OF_MEMORY = "OutOfMemoryError: the GPU ran out of memory"

Run = Callable[[Scope, Mapping[str, str]], Result]
"""Run the probe again, with these tests and these further variables."""


def by_cause(error: Signature, *outputs: str) -> Signature:
    """Give a GPU's error one text, whichever library or thread met it. The outputs may hold the kernel's own line."""
    if error.kind not in ("exception", "signal") or error.text.startswith(("AssertionError", "Failed")):
        return error
    fault = _FAULT.search(error.text)
    may_be_assert = fault[1] == _ASSERT if fault else bool(_OF_A_LIBRARY.search(error.text))
    lines = "\n".join(outputs).splitlines() if may_be_assert else []
    if line := next(filter(_KERNEL_LINE.search, (line[-_LONGEST:] for line in reversed(lines))), ""):
        kernel = _KERNEL.search(line)
        # Inductor numbers its variables afresh.
        condition = re.sub(r"\b(tmp|ks)\d+\b", r"\1<n>", _KERNEL_LINE.findall(line)[0])
        text = f"CUDA error: {_ASSERT}: `{condition}`" + (f" in `{kernel[1]}`" if kernel else "")
        return replace(error, text=shorten(text), printed=f"{error.printed}\n{line}")
    if fault:
        return replace(error, text=f"CUDA error: {fault[1]}")
    return replace(error, text=_OUT_OF_MEMORY) if GPU_MEMORY.search(error.text) else error


def is_fault(error: Signature | None) -> bool:
    return error is not None and error.kind != "tests" and bool(_FAULT.match(error.text))


def with_checks(result: Result, checks: Checks) -> Result:
    """Return a result with other checks, and the signature that goes with them."""
    signature = result.signature
    if signature and signature.kind == "tests" and checks.failed and checks.failed != result.checks.failed:
        signature = replace(of_tests(checks.failed), reached=signature.reached, left_out=signature.left_out)
    return replace(result, signature=signature, checks=checks)


def settled(first: Result, scope: Scope, run: Run, synchronous: Callable[[], Result]) -> Result:
    """Find the place of a kernel's fault, and give the tests that failed after it a fresh process."""
    if first.outcome is not Outcome.FAIL:
        return first
    result, variables = first, dict[str, str]()
    if faults := list(filter(is_fault, (*first.checks.failed.values(), first.signature))):
        again = synchronous()
        # Waiting for each kernel mends some races, and then has nothing to say about the fault.
        placed = next(filter(is_fault, (*again.checks.failed.values(), again.signature)), None)
        if again.outcome is Outcome.FAIL and placed and faults[0] and placed.text == faults[0].text:
            result, variables = _placed(first, again), SYNCHRONOUS
    return _with_fresh_processes(result, scope, lambda narrower: run(narrower, variables))


def _placed(first: Result, again: Result) -> Result:
    """Take the verdict of the synchronous run, in which the test that launched the kernel is the first to fail."""
    log = f"{first.log}\nfirstbad ran it again with CUDA_LAUNCH_BLOCKING=1, to find the kernel's place:\n{again.log}"
    return replace(first, signature=again.signature, checks=again.checks, log=log)


def _with_fresh_processes(result: Result, scope: Scope, run: Callable[[Scope], Result]) -> Result:
    latest = result.checks
    for count in range(MOST_FRESH_PROCESSES + 1):
        spoiler = next((name for name, error in latest.failed.items() if _spoils(error)), None)
        names = list(latest.failed)
        after = names[names.index(spoiler) + 1 :] if spoiler else []
        if not (spoiler and after):
            break
        if result.checks.crashed.intersection(after):
            result = replace(result, signature=of_tests(result.checks.failed))
        # They count as never reached, unless they run again. A subtest cannot run without those before it.
        failed = {name: error for name, error in result.checks.failed.items() if name not in after}
        checks = replace(result.checks, failed=failed, crashed=result.checks.crashed.difference(after))
        wanted = tuple(name for name in after if test_of(name) != test_of(spoiler))
        scope = Scope(keep_going=True, only=wanted, without=(*scope.without, test_of(spoiler)))
        fresh = run(scope) if wanted and count < MOST_FRESH_PROCESSES else Result(Outcome.ERROR)
        latest = _new_in(fresh.checks if fresh.outcome.measured else Checks(), checks)
        checks = replace(
            checks,
            passed=checks.passed | latest.passed,
            skipped=checks.skipped | latest.skipped,
            failed=checks.failed | latest.failed,
            groups=checks.groups | latest.groups,
            crashed=checks.crashed | latest.crashed,
        )
        is_whole = set(after) <= {*checks.passed, *checks.skipped, *checks.failed}
        log = f"\nfirstbad ran the tests that failed after {spoiler} in a fresh process:\n{fresh.log}"
        result = with_checks(result, replace(checks, stopped_early=checks.stopped_early or not is_whole))
        result = replace(result, log=result.log + log * bool(fresh.log))
    return result


def _spoils(error: Signature) -> bool:
    """A failed test's traceback keeps its tensors, so running out of memory lasts too."""
    return is_fault(error) or error.text == _OUT_OF_MEMORY


def _new_in(fresh: Checks, known: Checks) -> Checks:
    """Leave out what has a result already, as a little more runs than was asked for."""
    done = {*known.passed, *known.skipped, *known.failed}
    return replace(
        fresh,
        passed=fresh.passed - done,
        skipped=fresh.skipped - done,
        failed={name: error for name, error in fresh.failed.items() if name not in done},
        crashed=fresh.crashed - done,
    )
