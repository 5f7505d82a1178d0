import io
import random
import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame
from orchestrator.probe.classify import Ending, classify
from orchestrator.probe.logs.root import root_failure

HEADER = "Traceback (most recent call last):\n"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
MESSAGE = "kernel size (5) exceeds the padded input (3)"
STACK = [
    ("/srv/asr/tune.py", 41, "<module>", "report = tune(model,"),
    ("/srv/asr/tune.py", 30, "tune", "scores: Tensor = model(wave)"),
    ("/env/lib/python3.10/site-packages/sonic/conv.py", 212, "forward", f'raise RuntimeError("{MESSAGE}")'),
]
ERROR = f"RuntimeError: {MESSAGE}"
WRAPPER = """\
ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 1 (pid: 512) of binary: p
Traceback (most recent call last):
  File "/srv/env/bin/torchrun", line 8, in <module>
    sys.exit(main())
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
==========
tune.py FAILED
"""


def traceback(error=ERROR, stack=STACK):
    frames = "".join(
        f'  File "{path}", line {line}, in {name}\n    {code}\n' for path, line, name, code in stack
    )
    return f"{HEADER}{frames}{error}\n"


def prefixed(prefix, log):
    return "".join(f"{prefix}{line}\n" for line in log.splitlines())


def writes():
    """The pieces in which an interpreter before 3.13 writes a traceback."""
    pieces = [HEADER]
    for path, line, name, code in STACK:
        pieces += [f'  File "{path}", line {line}, in {name}\n', "    ", code, "\n"]
    return [*pieces, "RuntimeError", ": ", MESSAGE, "\n"]


def flush_left(log):
    return "\n".join(line.strip() for line in log.splitlines())


SHAPES = {
    "pasted without indentation": prefixed("[rank0]: ", flush_left(traceback())) + flush_left(WRAPPER),
    "once a rank": traceback() * 4 + WRAPPER + "\nmaintainer replied\n\nKeyError: have you seen this one?",
    "not the last line": f"ERROR:bench:\n{traceback(stack=STACK[1:])}the model did not run\nstatus_crashed\n",
    "ranks in step": "".join(piece * 2 for piece in writes()),
    "a warning after it": prefixed("[rank0]: ", traceback())
    + "[rank0]:[W102 10:00:00.1 pg.cpp:1] Warning: x",
    "ranks line by line": "".join(
        f"[rank{n}]: {line}\n" for line in traceback().splitlines() for n in (1, 0)
    ),
    "srun labels": "".join(f"{n}: {line}\n" for line in traceback().splitlines() for n in (1, 0)),
    "a peer's complaint first and last": prefixed("[rank0]: ", traceback("OSError: Connection reset by peer"))
    + prefixed("[rank1]: ", traceback())
    + traceback("RuntimeError: Connection closed by peer"),
    "colours": traceback(f"\x1b[1;35mRuntimeError\x1b[0m: \x1b[35m{MESSAGE}\x1b[0m").replace("\n", "\r\n"),
    "after a huge line": "#" * 1_000_000 + prefixed("[rank0]: ", traceback()),
    "indented by the report": prefixed("    ", traceback()),
    "other output within": traceback(f"INFO: saved\nEpoch: 3\n{ERROR}"),
    "head cut off": traceback().removeprefix(HEADER),
    "spawn": traceback(
        "torch.multiprocessing.spawn.ProcessRaisedException: \n\n"
        f"-- Process 1 terminated with the following error:\n{traceback(stack=STACK[1:])}",
        STACK[:1],
    ),
    "TorchScript": traceback(
        "RuntimeError: An operation failed in the interpreter.\n"
        + traceback(stack=STACK[1:]).replace("Traceback", "Traceback of TorchScript"),
        STACK[:1],
    ),
    "compiler backend": traceback(
        f"torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\nLoweringException: {ERROR}\n"
        "  target: aten.conv\n\nSet TORCH_LOGS for more"
    ),
    "inductor": traceback(f"torch._inductor.exc.InductorError: {ERROR}"),
    "fake tensors": traceback(
        f"torch._dynamo.exc.TorchRuntimeError: Dynamo failed on a node: got RuntimeError('{MESSAGE}')"
    ),
    "lazy import": traceback(stack=STACK[1:])
    + CAUSED
    + traceback(f"RuntimeError: Failed to import hub.models because of this error:\n{MESSAGE}", STACK[:1]),
}


@pytest.mark.parametrize("log", SHAPES.values(), ids=SHAPES)
def test_the_root_error_is_found_once_whatever_surrounds_it(log):
    signature = root_failure(log)
    assert signature.text == ERROR
    assert (signature.frames[-1].path, signature.frames[-1].function) == ("sonic/conv.py", "forward")
    assert len(set(signature.frames)) == len(signature.frames)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_may_interleave_their_writes_in_any_order(ranks):
    for seed in range(60):
        turns = [rank for rank in range(ranks) for _ in writes()]
        random.Random(seed).shuffle(turns)
        writers = [iter(writes()) for _ in range(ranks)]
        log = "".join(next(writers[rank]) for rank in turns)
        assert root_failure(log + WRAPPER).text == ERROR, log


@pytest.mark.parametrize(
    "pieces",
    [
        [*writes()[:-4], "AssertionError", "\n"],
        [*writes()[:-4], *"    ^^^^^\n", "sonic.errors", ".", "ShapeError", ": ", "too short", "\n"],
        [*writes()[:5], "KeyError", ": ", "'w'", "\n", CAUSED, *writes()],
    ],
    ids=["no message", "carets and a module", "a chain"],
)
def test_ranks_in_step_fail_as_one_does(pieces):
    assert root_failure("".join(piece * 3 for piece in pieces)).text == root_failure("".join(pieces)).text


@pytest.mark.parametrize("width", [80, 200])
def test_a_rich_traceback_is_read_like_a_plain_one_wherever_it_wraps(tmp_path, width):
    for extra in range(100):
        path = tmp_path / ("d" * extra) / "site-packages/sonic/conv.py"
        message = "x" * (extra % 50 + 1) + " is not one of the known speakers" * 7
        path.parent.mkdir(parents=True)
        path.write_text("def pick_speaker(text):\n    raise ValueError(text)\n")
        console = Console(file=io.StringIO(), width=width, height=25, force_terminal=True)
        try:
            runpy.run_path(str(path))["pick_speaker"](message)
        except ValueError:
            console.print_exception(extra_lines=0, suppress=[runpy.__file__, __file__])
        signature = root_failure(console.file.getvalue() + "Shutting down.\n")
        assert signature.frames[-1] == Frame("sonic/conv.py", 2, "pick_speaker")
        assert signature.text == root_failure(traceback(f"ValueError: {message}")).text


def test_a_comparison_that_always_says_the_same_is_told_apart_by_its_caller():
    signature = root_failure(traceback("AssertionError: \nArrays are not equal\n\nMismatched: 3 / 9"))
    assert signature.text == "AssertionError: Arrays are not equal, in `scores: Tensor = model(wave)`"


def test_an_exception_is_the_same_after_its_class_has_moved():
    old, new = (root_failure(traceback(f"{module}.AxisError: axis 2")) for module in ("np", "np.exceptions"))
    assert old.mark == new.mark


def test_long_messages_are_cut_but_stay_apart():
    a, b = (root_failure(traceback(f"ValueError: {'word ' * 100}{end}")) for end in "ab")
    assert len(a.text) <= 300
    assert a.mark != b.mark


@pytest.mark.parametrize(
    ("log", "text"),
    [
        ("I get this:\n\nKeyError: 'speaker'\n\nAny idea?", "KeyError: 'speaker'"),
        ("$ python tune.py\nSegmentation fault (core dumped)", "killed by SIGSEGV (segmentation fault)"),
    ],
)
def test_a_report_may_quote_only_one_line(log, text):
    assert root_failure(log).text == text


@pytest.mark.parametrize("log", ["", "all fine\nUserWarning: old", f"Exception ignored in: x\n{traceback()}"])
def test_a_log_with_no_failure_has_no_root(log):
    assert root_failure(log) is None


@settings(max_examples=40, deadline=None)
@given(
    message=st.text("abc XY12'()./:", min_size=1).filter(lambda text: text.strip(" :")),
    prefix=st.sampled_from(
        ["", "[rank{}]: ", "[default{}]:", "[1,{}]<stderr>:", "node{}: ", "(Job pid={}) "]
    ),
    ranks=st.integers(1, 4),
)
def test_prefixes_and_further_ranks_do_not_change_the_mark(message, prefix, ranks):
    one = traceback(f"ValueError: {message}")
    many = "".join(prefixed(prefix.format(rank), one) for rank in range(ranks))
    assert root_failure(many + WRAPPER).mark == root_failure(one).mark


FRAGMENTS = [
    *writes(),
    *WRAPPER.splitlines(keepends=True),
    "During handling of the above exception, another exception occurred:\n",
    CAUSED,
    "  + Exception Group " + HEADER,
    "  +-+---------------- 1 ----------------\n",
    "    | ",
    "Fatal Python error: ",
    "=== FAILURES ===\n___ test_a ___\n",
    "E   ",
    "a.py:1: in f\n",
    "InductorError: ",
    "[rank1]: ",
    "\r",
]


@settings(max_examples=80, deadline=None)
@given(
    log=st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=30).map("".join),
    ending=st.sampled_from([Ending(code=1), Ending(signal=6), Ending(code=0, failing_line="RuntimeError")]),
)
def test_any_log_of_a_failed_run_gives_a_signature_of_one_line(log, ending):
    root_failure(log)
    text = classify(ending, log, Launch("case", "snapshot"), lambda path: None).signature.text
    assert "\n" not in text
