"""GPU detection and assignment, against a stand-in nvidia-smi."""

import pytest

from orchestrator.catalog import gpus
from tests.rigs.gpus import stand_in
from tests.rigs.matrices import by_cell, run_scripts, shown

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
    stand_in(tmp_path / "bin", 3)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found, driver = gpus.detect()
    assert ([gpu.id for gpu in found], driver) == (ids.split(), "580.65.06")


def test_each_probe_has_its_gpus_to_itself(firstbad, index, tmp_path, monkeypatch):
    stand_in(tmp_path / "bin", 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    table = f"env = {{ HELD = '{tmp_path}' }}\nparams = {{ n = [1, 2] }}\ngpus = "
    cases = {
        "one": (table + "1", HOLDS),
        "two": (table + "2", HOLDS),
        "three": ("gpus = 3", ""),
        "none": ("gpus = 0", "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == ''"),
    }
    done = run_scripts(firstbad, cases, options="--jobs 4", code=0)
    assert list(by_cell(done).values()) == ["pass"] * 4 + ["skip", "pass"]
    assert by_cell(done, "reason")["three"] == "It needs 3 NVIDIA GPUs, and the host has 2."
    assert shown(firstbad, done, 0)["log"].strip() in ("1", "3")
    assert shown(firstbad, done, 2)["log"].strip() == "3 1"


def test_other_makers_gpus_are_left_as_the_user_set_them(firstbad, index, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    script = (
        "import os; assert 'CUDA_VISIBLE_DEVICES' not in os.environ and os.environ['HIP_VISIBLE_DEVICES']"
    )
    assert by_cell(run_scripts(firstbad, {"a": script})) == {"a": "pass"}


def test_a_build_that_the_driver_or_the_card_cannot_run_is_skipped(firstbad, index, tmp_path):
    for build in ("cu117", "cu126", "cu130"):
        index.add("torch", f"2.9.0+{build}", at=build)
    spec = 'with = ["torch==2.9.0"]\n[axes]\ncuda = ["cu117", "cu126", "cu130"]'
    stand_in(tmp_path / "bin", 1, model="NVIDIA H100", driver="535.54.03", capability="9.0")
    done = run_scripts(firstbad, {"a": "import torch"}, spec, code=0)
    assert by_cell(done) == {"cu117": "skip", "cu126": "pass", "cu130": "skip"}
    reasons = by_cell(done, "reason")
    assert "no code for the NVIDIA H100" in reasons["cu117"] and "needs driver 580" in reasons["cu130"]
    assert "older than the one that came with cu126" in done.err

    stand_in(tmp_path / "bin", 1, model="NVIDIA H100", capability="9.0")
    upgraded = firstbad.json("run matrix.toml")
    assert [probe["outcome"] for probe in upgraded.fresh].count("pass") == 2
