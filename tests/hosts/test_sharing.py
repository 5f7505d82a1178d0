"""Who shares a card with whom, and which runs count. The cards are stand-ins."""

import threading
from contextlib import ExitStack

import pytest

from orchestrator.catalog import nvidia
from orchestrator.hosts.sharing import ALONE, NOTHING, WHOLE, Usage, portion
from orchestrator.hosts.slots import Seating, Slots
from orchestrator.model.checks import Checks
from orchestrator.model.errors import Cancelled
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import Gpu, HostKind, Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.model.quantity import Quantity
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Signature
from orchestrator.probe.workspace import Order
from orchestrator.system.watch import Watch, in_background
from tests.rigs import gpus
from tests.rigs.matrices import by_cell, run_scripts

CARDS = tuple(Gpu(str(number), "A100", 80 * 2**30, uuid=f"GPU-{number}") for number in range(2))
PASS, FAIL = Result(Outcome.PASS), Result(Outcome.FAIL, Signature("exit", "exit 1"))
TIMEOUT = Result(Outcome.FAIL, Signature("timeout", "timed out"))
SKIPS = Result(Outcome.PASS, checks=Checks(skipped=frozenset({"test_large"})))


def order(*packages, cuda=None, is_repeat=False, **launch):
    found = tuple(Distribution(name, "1", "wheel", "", "") for name in packages)
    return Order(Lock("3.11.2", "", found, cuda=cuda), Launch("a", "", **launch), is_repeat=is_repeat)


def command(folder, cards=1):
    return Slots(Machine("host", HostKind("linux"), (), 8, 2**36, CARDS[:cards]), 8, folder)


def seated(held, slots, wanted, count=1):
    """Return the seating, or None if the probe would have to wait."""
    seating, cancelled = Seating(count, (), lambda: wanted), threading.Event()
    try:
        held.enter_context(slots.take(seating, Watch(lambda *_: cancelled.set(), cancelled)))
    except Cancelled:
        return None
    return seating


@pytest.mark.parametrize(
    ("probe", "learnt", "taken"),
    [
        (order("numpy"), None, NOTHING),
        (order("torch", cuda="cpu"), None, NOTHING),
        (order("numpy", is_repeat=True), None, NOTHING),
        (order("numpy", gpus=1), None, WHOLE),
        (order("numpy"), WHOLE, WHOLE),
        (order("torch", cuda="cu130"), None, WHOLE),
        (order("torch", "cupy-cuda12x", cuda="cpu"), None, WHOLE),
        (order("xgboost", "nvidia-nccl-cu12"), None, WHOLE),
        (order("torch"), 0.25, 0.25),
        (order("torch", is_repeat=True), 0.25, WHOLE),
        (order("torch", measure=Quantity("output")), 0.25, WHOLE),
        (order("torch", measure=Quantity("time")), 0.25, ALONE),
        (order("numpy", measure=Quantity("memory")), None, ALONE),
    ],
)
def test_the_portion_of_a_card_that_a_probe_takes(probe, learnt, taken):
    assert portion(probe, learnt) == taken


@pytest.mark.parametrize(
    ("runs", "learnt"),
    [
        ([(PASS, [0, 1000, 600])], 2 / 64),
        ([(PASS, [70_000, 71_000])], 14 / 64),
        ([(PASS, [0, 30_000])], WHOLE),
        ([(PASS, [0])], None),
        ([(FAIL, [0, 1000])], WHOLE),
        ([(FAIL, [0, 0])], None),
        ([(FAIL, [0, 30_000]), (PASS, [0, 1000])], WHOLE),
    ],
)
def test_a_portion_comes_from_a_pass_and_from_the_memory_that_was_free(runs, learnt):
    usage = Usage()
    for result, used in runs:
        usage.measure(result, CARDS[:1], used)
    assert usage.learnt == learnt


@pytest.mark.parametrize(
    ("result", "taken", "loaded_driver", "stands"),
    [
        (PASS, 0.25, True, True),
        (SKIPS, 0.25, True, False),
        (FAIL, 0.25, False, False),
        (FAIL, NOTHING, False, True),
        (FAIL, NOTHING, None, False),
        (FAIL, NOTHING, True, False),
        (TIMEOUT, NOTHING, False, False),
        (Result(Outcome.ERROR), NOTHING, False, False),
    ],
)
def test_which_runs_count_in_company(result, taken, loaded_driver, stands):
    assert Usage().stands(order(), result, taken, loaded_driver) is stands


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        (0.5, 0.5, True),
        (0.5, 0.625, False),
        (WHOLE, 0.125, False),
        (WHOLE, NOTHING, True),
        (NOTHING, WHOLE, True),
        (ALONE, NOTHING, False),
        (NOTHING, ALONE, False),
    ],
)
def test_two_commands_meet_on_a_card_only_if_both_fit_and_both_then_know(tmp_path, first, second, fits):
    with ExitStack() as held:
        one = seated(held, command(tmp_path), first)
        with ExitStack() as briefly:
            other = seated(briefly, command(tmp_path), second)
    assert (one.had_company, bool(other and other.had_company)) == (fits, fits)
    with ExitStack() as held:
        later = seated(held, command(tmp_path), ALONE)
    assert not later.had_company


def test_probes_spread_over_the_cards_and_take_all_of_theirs_or_none(tmp_path):
    slots = command(tmp_path, cards=2)
    with ExitStack() as held:
        assert seated(held, slots, 0.25).gpus == [CARDS[0]]
        assert not seated(held, slots, WHOLE, count=2)
        assert seated(held, slots, 0.25).gpus == [CARDS[1]]


def test_small_probes_do_not_overtake_one_that_waits_for_the_whole_card(tmp_path):
    slots, waits = command(tmp_path), threading.Event()

    def whole():
        with slots.take(Seating(1, (), lambda: WHOLE), Watch(lambda *_: waits.set())):
            pass

    with ExitStack() as held:
        seated(held, slots, 0.25)
        done = in_background(whole)
        waits.wait()
        assert not seated(held, slots, 0.25) and seated(held, slots, NOTHING)
    done.result()


@pytest.mark.parametrize(("mode", "can"), [("Default", True), ("Exclusive_Process", False)])
def test_a_card_in_an_exclusive_mode_cannot_be_shared(tmp_path, monkeypatch, mode, can):
    gpus.track_memory(gpus.stand_in(tmp_path, 1), mode)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert nvidia.can_be_shared(nvidia.list_gpus()[0][0]) is can


@pytest.mark.slow
def test_cells_that_use_no_gpu_overlap_and_their_failures_stand(
    firstbad, index, signals, tmp_path, monkeypatch
):
    gpus.give(monkeypatch, tmp_path, 1)
    index.series("lib", ["1.0", "1.1"], lambda _: "")
    source = signals.prelude + "import lib\nmeet(2)\nraise ValueError"
    done = run_scripts(firstbad, {"a": ("timeout = 60", source)}, "[axes]\nlib = ['1.0', '1.1']", "--jobs 2")
    assert by_cell(done) == {"1.0": "fail", "1.1": "fail"} and len(signals.all) == 2


@pytest.mark.slow
def test_an_unknown_package_gets_the_gpu_and_its_failure_in_company_does_not_count(
    firstbad, index, signals, tmp_path, monkeypatch
):
    gpus.give(monkeypatch, tmp_path, 1)
    index.series(
        "lib", ["1.0", "1.1"], lambda _: "import ctypes\nassert not ctypes.CDLL('libcuda.so.1').cuInit(0)"
    )
    source = signals.prelude + "import lib\nlate = any(folder.glob('*.met'))\nmeet(2)\n"
    source += "(folder / 'a.met').touch()\nassert late, 'crowded'"
    done = run_scripts(firstbad, {"a": ("timeout = 60", source)}, "[axes]\nlib = ['1.0', '1.1']", "--jobs 2")
    assert by_cell(done) == {"1.0": "pass", "1.1": "pass"} and len(signals.all) == 4
