"""A GPU result must be a GPU result. The driver and torch are stand-ins."""

import pytest

from orchestrator.catalog.gpus import has_code_for
from orchestrator.model.machine import Gpu
from tests.rigs import gpus
from tests.rigs.matrices import by_cell, run_scripts, shown

FALLS_BACK = "import torch\nif torch.cuda.is_available():\n    raise ValueError('wrong sum on the card')\n"
WITH_TORCH = 'with = ["torch"]'


@pytest.fixture
def torch(index):
    index.add("torch", "2.9.0", gpus.torch())


@pytest.mark.slow
def test_a_probe_gets_the_drivers_files_and_no_other_library(firstbad, torch, tmp_path, monkeypatch):
    driver = gpus.give(monkeypatch, tmp_path, 1)
    stubs = gpus.compile_driver(tmp_path / "stubs" / "libcuda.so.1", 1, error=34).parent
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/cublas:{stubs}:{driver}")
    for name in ("libnccl.so.2", "libnvidia-ml.so.1"):
        (driver / name).touch()
    lists = "import os\nown, given = os.environ['LD_LIBRARY_PATH'].split(':')\nprint(own, *sorted(os.listdir(given)))"
    cases = {
        "gpu": ("gpus = 1", FALLS_BACK),
        "cpu": ("gpus = 0", f"{FALLS_BACK}import os; assert 'LD_LIBRARY_PATH' not in os.environ"),
        "path": ("env = { LD_LIBRARY_PATH = '/own' }", lists),
    }
    done = run_scripts(firstbad, cases, WITH_TORCH)
    assert by_cell(done) == {"gpu": "fail", "cpu": "pass", "path": "pass"}
    assert shown(firstbad, done, 2)["log"].split() == ["/own", "libcuda.so.1", "libnvidia-ml.so.1"]


@pytest.mark.slow
def test_without_the_driver_no_pass_is_a_gpu_result(firstbad, torch, tmp_path, monkeypatch):
    driver = gpus.give(monkeypatch, tmp_path, 1)
    monkeypatch.delenv("LD_LIBRARY_PATH")
    commands = f"""
        {WITH_TORCH}
        [[case]]
        name = "plain"
        command = "python needs.py"
        gpus = 1
        [[case]]
        name = "loads"
        command = "LD_LIBRARY_PATH={driver} python needs.py"
        gpus = 1
    """
    done = run_scripts(firstbad, {"needs": ("gpus = 1", FALLS_BACK), "may": FALLS_BACK}, commands)
    assert by_cell(done) == {"needs": "skip", "may": "pass", "plain": "skip", "loads": "fail"}
    assert "LD_LIBRARY_PATH" in by_cell(done, "reason")["needs"]
    assert "may ran without a GPU" in done.err
    assert "(without CUDA)" in firstbad(f"show {done['cells'][1]['probe']}").out

    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    assert by_cell(firstbad.json("run matrix.toml --case may", code=None)) == {"may": "fail"}


def test_a_missing_driver_does_not_matter_to_a_case_that_never_looks_for_it(firstbad, index, tmp_path):
    gpus.stand_in(tmp_path / "bin", 1)
    looks = "import contextlib, ctypes\nwith contextlib.suppress(OSError):\n    ctypes.CDLL('libcuda.so.1')"
    lists = "import subprocess; subprocess.run(['nvidia-smi'], check=True)"
    done = run_scripts(firstbad, {"looks": ("gpus = 1", looks), "lists": ("gpus = 1", lists)})
    assert by_cell(done) == {"looks": "skip", "lists": "pass"} and "lists ran without a GPU" in done.err


@pytest.mark.parametrize(
    ("library", "variables", "table", "words"),
    [
        ({"error": 804}, {}, "", "Error 804: forward compatibility"),
        ({"fastest_last": True}, {"CUDA_VISIBLE_DEVICES": "0"}, "", "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        (
            {},
            {},
            "gpus = 2\nenv = { CUDA_VISIBLE_DEVICES = '0' }",
            "given 2 GPUs, but its environment sees 1",
        ),
    ],
)
def test_a_driver_that_does_not_give_the_assigned_gpus_is_an_error(
    firstbad, index, tmp_path, monkeypatch, library, variables, table, words
):
    gpus.give(monkeypatch, tmp_path, 2, **library)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = run_scripts(firstbad, {"a": (table, f"open('{tmp_path}/ran', 'w')")}, code=4)
    assert by_cell(done) == {"a": "error"} and words in by_cell(done, "reason")["a"]
    assert not (tmp_path / "ran").exists()


def test_a_torch_that_cannot_use_the_card_is_skipped_unless_that_is_expected(
    firstbad, index, tmp_path, monkeypatch
):
    gpus.give(monkeypatch, tmp_path, 1, model="Tesla V100", capability="7.0")
    index.add("torch", "1.0", gpus.torch(cuda=None))
    index.add("torch", "2.0", gpus.torch(architectures=["sm_80", "compute_90"]))
    kernel = "import torch\nif torch.version.cuda:\n    raise RuntimeError('no kernel image is available')"
    cases = {"needs": ("gpus = 1", ""), "asks": ("gpus = 1\nexpect = 'no kernel image'", kernel)}
    done = run_scripts(firstbad, cases, "[axes]\ntorch = [1.0, 2.0]")
    assert by_cell(done) == {"needs 1.0": "skip", "needs 2.0": "skip", "asks 1.0": "skip", "asks 2.0": "fail"}
    reasons = by_cell(done, "reason")
    assert "--cuda cu128" in reasons["needs 1.0"] and "no code for the Tesla V100" in reasons["needs 2.0"]


def test_a_torch_that_cannot_be_imported_is_the_reproducers_to_show(firstbad, index, tmp_path, monkeypatch):
    gpus.give(monkeypatch, tmp_path, 1)
    index.add("torch", "2.9.0", "raise ImportError('undefined symbol')")
    assert by_cell(run_scripts(firstbad, {"a": ("gpus = 1", FALLS_BACK)}, WITH_TORCH)) == {"a": "fail"}


@pytest.mark.parametrize(
    ("capability", "architectures", "runs"),
    [
        ("8.9", "sm_75 sm_86", True),
        ("8.0", "sm_75 sm_86 sm_90", False),
        ("12.1", "sm_80 sm_90 compute_90", True),
        ("12.0", "sm_90a sm_100f", False),
        ("10.3", "sm_100", True),
        ("gfx942", "gfx90a", True),
    ],
)
def test_which_cards_a_build_has_code_for(capability, architectures, runs):
    assert has_code_for(Gpu("0", "", capability=capability), architectures.split()) is runs
