"""CUDA's errors, from a stand-in that reports a fault late, and then at every call."""

import pytest

from orchestrator.model.failure_identity import Likeness, likeness
from orchestrator.model.outcome import Outcome
from orchestrator.model.recipe import Launch
from orchestrator.probe.classify import Ending, classify
from orchestrator.probe.cuda_errors import MOST_FRESH_PROCESSES
from tests.rigs import gpus
from tests.rigs.matrices import by_cell, run_scripts
from tests.rigs.probing import errors, probe, run_in

CARD = """
import os
faults = []
def launch(condition, races=False):
    waits = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
    if not (waits and races):
        faults.append(condition)
    if waits:
        use()
def use():
    if faults:
        line = f"Loss.cu:24: loss_kernel: block: [0,0,0], thread: [3,0,0] Assertion `{faults[0]}` failed.\\n"
        os.write(2, line.encode())
        raise RuntimeError("CUDA error: device-side assert triggered")
"""
ASSERTED = "CUDA error: device-side assert triggered: `{}` in `loss_kernel`"
SUITE = "import card, unittest\nclass T(unittest.TestCase):\n"


def judged(error, before="", expect=None, **ending):
    log = f'{before}\nTraceback (most recent call last):\n  File "a.py", line 1, in <module>\n{error}\n'
    return classify(Ending(code=1, **ending), log, Launch("", "", expect=expect), {}.get)


def kernel(place, condition, thread=0):
    return f"{place}: block: [0,0,0], thread: [{thread},0,0] Assertion `{condition}` failed."


def test_an_assertion_is_known_by_its_kernel_whoever_reports_it():
    place = "/pytorch/aten/src/ATen/native/cuda/Indexing.cu:{}: indexSelectSmallIndex"
    line, moved = (kernel(place.format(n), "srcIndex < srcSelectDimSize", n) for n in (1, 2))
    plain = judged("RuntimeError: CUDA error: device-side assert triggered", line).signature
    assert plain.text.endswith("`srcIndex < srcSelectDimSize` in `indexSelectSmallIndex`")
    watchdog = (
        f"{moved}\nterminate called after throwing an instance of 'c10::DistBackendError'\n  what():  [PG 0 Rank 0] "
        "Process group watchdog thread terminated with exception: CUDA error: device-side assert triggered\n"
    )
    for same in (
        judged("torch.AcceleratorError: CUDA error: device-side assert triggered", moved),
        judged("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`", moved),
        judged("RuntimeError: Triton Error [CUDA]: device-side assert triggered", moved),
        classify(Ending(signal=6), watchdog, Launch("", ""), {}.get),
    ):
        assert likeness(plain, same.signature) is Likeness.SAME
    for other in (line.replace("Small", "Large"), line.replace("srcIndex", "dstIndex")):
        failure = judged("RuntimeError: CUDA error: device-side assert triggered", other).signature
        assert likeness(plain, failure) is Likeness.DIFFERENT


def test_a_compiled_kernel_keeps_its_identity_when_it_is_generated_again():
    lines = (kernel(f"/tmp/c{n}.py:{n}: unknown", f"index out of bounds: 0 <= tmp{n} < 64") for n in (4, 16))
    a, b = (judged("RuntimeError: CUDA error: device-side assert triggered", line) for line in lines)
    assert a.signature.mark == b.signature.mark


@pytest.mark.parametrize(("races", "line"), [(False, 2), (True, 3)])
def test_a_fault_is_placed_at_its_launch_unless_waiting_mends_it(tmp_path, races, line):
    files = {"card.py": CARD, "a.py": f"import card\ncard.launch('t < n', {races})\ncard.use()"}
    failure = probe(tmp_path, "python a.py", files).signature
    assert (failure.text, failure.frames[0].line) == (ASSERTED.format("t < n"), line)


@pytest.mark.parametrize(
    "runner", ["unittest", pytest.param("pytest --show-capture=no", marks=pytest.mark.slow)]
)
def test_the_tests_after_a_fault_are_charged_to_nobody_and_hide_nobody(tmp_path, runner):
    bodies = [
        "card.launch('a')",
        "card.use()",
        "card.use(), card.launch('c'), card.use()",
        "card.use(), {}[1]",
    ]
    suite = SUITE + "".join(f"    def test_{n}(self): {body}\n" for n, body in enumerate(bodies))
    result = probe(tmp_path, f"python -m {runner}", {"card.py": CARD, "test_a.py": suite})
    failed = {name[-1]: text for name, text in errors(result.checks).items()}
    assert failed == {"0": ASSERTED.format("a"), "2": ASSERTED.format("c"), "3": "KeyError: 1"}
    assert [name[-1] for name in run_in(result.checks)] == ["1"]
    assert len(result.signature.tests) == 3 and not result.checks.stopped_early


@pytest.mark.slow
def test_past_the_limit_on_fresh_processes_tests_count_as_not_reached(tmp_path):
    suite = SUITE + "".join(f"    def test_{n}(self): card.launch({n}), card.use()\n" for n in range(10))
    checks = probe(tmp_path, "python -m unittest", {"card.py": CARD, "test_a.py": suite}).checks
    assert list(errors(checks).values()) == [ASSERTED.format(n) for n in range(MOST_FRESH_PROCESSES + 1)]
    assert checks.stopped_early and not run_in(checks)


@pytest.mark.slow
def test_a_search_charges_the_test_that_launched_the_kernel_and_waits_once(firstbad, index, tmp_path):
    waits = f"open({str(tmp_path / 'waits')!r}, 'a').write('.')"
    index.add("card", "1.0", CARD.replace("    if waits:\n", f"    if waits:\n        {waits}\n"))
    index.series("lib", ["1.0", "1.1"], lambda version: f"FAULTS = {version == '1.1'}")
    tests = "    def test_a(self): lib.FAULTS and card.launch('a')\n    def test_b(self): card.use()\n"
    firstbad.write("test_a.py", f"import lib\n{SUITE}{tests}")
    done = firstbad.json("bisect --package lib --good 1.0 --with card --jobs 1 -- python -m unittest")
    assert (done["first_bad"], [failure["tests"] for failure in done["failures"]]) == (
        "1.1",
        [["test_a.T.test_a"]],
    )
    assert (tmp_path / "waits").read_text() == ".."  # for the user's command, and with keep_going


FULL = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
NEW = FULL + ". GPU 0 has a total capacity of 23.52 GiB of which 58.00 MiB is free. "
OWN = NEW + "Including non-PyTorch memory, this process has {} GiB memory in use."
CONTAINED = (
    NEW + "Process 7 has 23.40 GiB memory in use. Of the allocated memory {} GiB is allocated by PyTorch"
)
WSL = OWN.format("17179869184.00") + " Of the allocated memory {} GiB is allocated by PyTorch"
OLD = (
    FULL
    + " (GPU 0; 23.70 GiB total capacity; 1 GiB already allocated; 0 bytes free; {} GiB reserved in total"
)


@pytest.mark.parametrize("wording", [OWN, CONTAINED, WSL, OLD])
def test_torchs_figures_say_whose_doing_a_lack_of_memory_is(wording):
    alone, crowded = wording.format(23.1), wording.format(6.9)
    assert judged(alone).signature.text == "OutOfMemoryError: the GPU ran out of memory"
    for result in (judged(crowded, gpu_taken=0), judged(crowded, expect="out of memory")):
        assert result.outcome is Outcome.ERROR and "while others held" in result.reason


@pytest.mark.parametrize(
    ("error", "if_unknown"),
    [
        ("RuntimeError: CUDA error: out of memory", Outcome.ERROR),
        ("RuntimeError: Triton Error [CUDA]: out of memory", Outcome.ERROR),
        (
            "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            Outcome.ERROR,
        ),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate`", Outcome.FAIL),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", Outcome.FAIL),
        ("ValueError: Free memory on device (3.1/23.5 GiB) on startup is less than desired", Outcome.FAIL),
        ("ValueError: No available memory for the cache blocks.", Outcome.FAIL),
        ("ResourceExhaustedError: OOM when allocating tensor with shape[8,8]", Outcome.FAIL),
        ("RuntimeError: cudaMalloc failed: out of memory", Outcome.FAIL),
        ("RuntimeError: Failed to allocate memory for requested buffer of size 512", Outcome.FAIL),
        ("RuntimeError: GET was unable to find an engine to execute this computation", Outcome.FAIL),
    ],
)
def test_other_wordings_count_only_if_the_card_is_not_busy(error, if_unknown):
    outcomes = [judged(error, gpu_taken=taken).outcome for taken in (0.0, 0.9, None)]
    assert outcomes == [Outcome.FAIL, Outcome.ERROR, if_unknown]


def test_a_busy_card_spoils_a_suite_even_if_the_lack_of_memory_is_expected(tmp_path):
    suite = SUITE + f"    def test_a(self): raise RuntimeError({OWN.format(6.9)!r})"
    result = probe(
        tmp_path, "python -m unittest", {"card.py": "", "test_a.py": suite}, expect="out of memory"
    )
    assert result.outcome is Outcome.ERROR


@pytest.mark.slow
def test_the_card_is_asked_how_busy_it_is(firstbad, index, tmp_path, monkeypatch):
    gpus.give(monkeypatch, tmp_path, 1)
    used = gpus.report_memory(tmp_path / "bin")
    scripts = {"a": ("gpus = 1", "raise RuntimeError('cuDNN error: CUDNN_STATUS_NOT_INITIALIZED')")}
    used.write_text("81000")
    assert "others hold 99%" in by_cell(run_scripts(firstbad, scripts), "reason")["a"]
    used.write_text("4")
    assert by_cell(run_scripts(firstbad, scripts)) == {"a": "fail"}
