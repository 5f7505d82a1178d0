"""What the doctor says about GPU hosts, which are stand-ins."""

import pytest

from orchestrator.api.doctor import gpu_checks
from orchestrator.catalog import amd, machine, nvidia
from tests.rigs import gpus


def said():
    return {one.subject: (one.found, one.rules_out) for one in gpu_checks(machine.describe())}


def test_says_where_the_driver_is_and_which_builds_suit(firstbad, tmp_path, monkeypatch):
    driver = gpus.give(monkeypatch, tmp_path, 1, driver="535.54.03", capability="9.0")
    checks = said()
    assert checks["driver's library"] == (f"starts; in {driver}, which probes are given", None)
    assert checks["torch builds"][0].startswith("cu118 to cu129") and "driver 580" in checks["driver"][1]


@pytest.mark.parametrize(
    ("library", "variables", "cure"),
    [
        ({}, {"LD_LIBRARY_PATH": ""}, "on LD_LIBRARY_PATH"),
        ({"error": 802}, {}, "nvidia-fabricmanager"),
        ({"error": 804}, {}, "`compat` folder"),
        ({"fastest_last": True}, {"CUDA_VISIBLE_DEVICES": "1"}, "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        ({"fastest_last": True}, {}, None),
    ],
)
def test_gives_the_cure_for_a_driver_that_does_not_work(
    firstbad, tmp_path, monkeypatch, library, variables, cure
):
    gpus.give(monkeypatch, tmp_path, 2, **library)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    _, rules_out = said()["driver's library"]
    assert cure in rules_out if cure else rules_out is None


@pytest.mark.parametrize(("vendor", "cure"), [(nvidia, "/usr/local/nvidia/bin"), (amd, "rocminfo on PATH")])
def test_notices_a_gpu_that_no_tool_lists(firstbad, tmp_path, monkeypatch, vendor, cure):
    for one in (nvidia, amd):
        monkeypatch.setattr(one, "DEVICE_FILE", tmp_path if one is vendor else tmp_path / "absent")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    checks = said()
    assert cure in checks["GPUs"][1] and "CUDA_HOME" in checks["CUDA toolkit"][1]


def test_asks_nothing_of_nvidia_on_an_amd_host(firstbad, tmp_path):
    gpus.give_amd(tmp_path, ["GPU-XX"])
    checks = said()
    assert checks["GPUs"] == ("1 × AMD Instinct MI300X", None) and checks.keys() == {"GPUs", "driver"}
