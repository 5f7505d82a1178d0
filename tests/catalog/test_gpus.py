"""GPU detection and assignment, against stand-ins."""

import pytest

from orchestrator.catalog import gpus
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Gpu, HostKind, Machine
from tests.rigs.gpus import give, give_amd, torch
from tests.rigs.matrices import by_cell, run_scripts, shown

NO_GPU = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == ''"
HOLDS = """
import os, pathlib, time
mine = [pathlib.Path(os.environ["HELD"], gpu) for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
for gpu in mine:
    gpu.mkdir()
time.sleep(0.3)
for gpu in mine:
    gpu.rmdir()
print(*(gpu.name for gpu in mine))
"""


@pytest.mark.parametrize(
    ("visible", "ids"),
    [(None, "0 1 2"), ("2,0", "2 0"), ("", ""), ("-1", ""), ("1,7,2", "1"), ("GPU-00000002", "2")],
)
def test_respects_the_users_own_choice_of_gpus(firstbad, tmp_path, monkeypatch, visible, ids):
    give(monkeypatch, tmp_path, 3)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found, driver = gpus.detect()
    assert ([gpu.id for gpu in found], driver) == (ids.split(), "580.65.06")


@pytest.mark.slow
def test_each_probe_has_its_gpus_to_itself(firstbad, index, tmp_path, monkeypatch):
    give(monkeypatch, tmp_path, 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    table = f"env = {{ HELD = '{tmp_path}' }}\nparams = {{ n = [1, 2] }}\ngpus = "
    cases = {
        "one": (table + "1", HOLDS),
        "two": (table + "2", HOLDS),
        "three": ("gpus = 3", ""),
        "none": ("gpus = 0", NO_GPU),
        "crowd": ("nproc = 3", NO_GPU),
    }
    done = run_scripts(firstbad, cases, options="--jobs 4", code=0)
    assert list(by_cell(done).values()) == ["pass"] * 4 + ["skip", "pass", "pass"]
    assert "crowd ran without a GPU, as it starts 3 processes" in done.err
    assert by_cell(done, "reason")["three"] == "It needs 3 NVIDIA GPUs, and the host has 2."
    assert shown(firstbad, done, 0)["log"].strip() in ("1", "3")
    assert shown(firstbad, done, 2)["log"].strip() == "3 1"


@pytest.mark.parametrize(
    ("variables", "devices"),
    [
        ({}, "GPU-0000000000000000 1 GPU-0000000000000002"),
        ({"ROCR_VISIBLE_DEVICES": "2,1"}, "GPU-0000000000000002 1"),
        (
            {"ROCR_VISIBLE_DEVICES": "1,GPU-0000000000000002", "HIP_VISIBLE_DEVICES": "1"},
            "GPU-0000000000000002",
        ),
        ({"CUDA_VISIBLE_DEVICES": ""}, ""),
    ],
)
def test_finds_amds_gpus_within_the_users_own_choice(firstbad, tmp_path, monkeypatch, variables, devices):
    give_amd(tmp_path, ["GPU-0000000000000000", "GPU-XX", "GPU-0000000000000002"])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found, driver = gpus.detect()
    assert ([gpu.device for gpu in found], driver) == (devices.split(), "6.10.5")
    assert {(gpu.model, gpu.capability) for gpu in found} <= {("AMD Instinct MI300X", "gfx942")}


def test_amds_gpus_are_assigned_and_proved_as_nvidias_are(firstbad, index, tmp_path, monkeypatch):
    runtime = give_amd(tmp_path, [f"GPU-{n:016x}" for n in range(3)])
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,1")
    index.add("torch", "2.9.0+rocm6.4", torch(cuda=None, hip="6.4"), files=runtime, at="rocm6.4")
    index.add("torch", "2.9.0+cu128", torch(), at="cu128")
    holds = HOLDS.replace("CUDA_", "ROCR_") + "import torch; assert torch.cuda.device_count() == 1"
    table = f"env = {{ HELD = '{tmp_path}' }}\nparams = {{ n = [1, 2] }}\ngpus = 1"
    spec = 'with = ["torch==2.9.0"]\n[axes]\ncuda = ["rocm6.4", "cu128"]'
    done = run_scripts(firstbad, {"a": (table, holds)}, spec, "--jobs 2")
    assert by_cell(done) == {"rocm6.4 1": "pass", "rocm6.4 2": "pass", "cu128 1": "skip", "cu128 2": "skip"}
    assert "cannot use the AMD Instinct MI300X" in by_cell(done, "reason")["cu128 1"]
    assert shown(firstbad, done)["log"].strip() in ("GPU-0000000000000001", "GPU-0000000000000002")


def test_gpus_that_were_not_found_are_left_as_the_user_set_them(firstbad, index, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    script = (
        "import os; assert 'CUDA_VISIBLE_DEVICES' not in os.environ and os.environ['HIP_VISIBLE_DEVICES']"
    )
    assert by_cell(run_scripts(firstbad, {"a": script})) == {"a": "pass"}


def test_a_build_that_the_driver_or_the_card_cannot_run_is_skipped(firstbad, index, tmp_path, monkeypatch):
    for build in ("cu117", "cu126", "cu130"):
        index.add("torch", f"2.9.0+{build}", at=build)
    spec = 'with = ["torch==2.9.0"]\n[axes]\ncuda = ["cu117", "cu126", "cu130"]'
    give(monkeypatch, tmp_path, 1, model="NVIDIA H100", driver="535.54.03", capability="9.0")
    done = run_scripts(firstbad, {"a": "import torch"}, spec, code=0)
    assert by_cell(done) == {"cu117": "skip", "cu126": "pass", "cu130": "skip"}
    reasons = by_cell(done, "reason")
    assert "no code for the NVIDIA H100" in reasons["cu117"] and "needs driver 580" in reasons["cu130"]
    assert "older than the one that came with cu126" in done.err

    give(monkeypatch, tmp_path, 1, model="NVIDIA H100", capability="9.0")
    upgraded = firstbad.json("run matrix.toml")
    assert [probe["outcome"] for probe in upgraded.fresh].count("pass") == 2


@pytest.mark.parametrize(
    ("build", "words"), [("cu130", None), ("cu132", "(595.45.04)"), ("cu134", "(after 610.43.02)")]
)
def test_an_old_driver_is_noted_for_the_newest_builds_too(build, words):
    host = Machine("a", HostKind("linux", "H100", "580.65.06"), (), 1, 1, (Gpu("0", "H100"),))
    said = gpus.caution(Lock("3.11", "", (), cuda=build), host)
    assert words in said if words else said is None
