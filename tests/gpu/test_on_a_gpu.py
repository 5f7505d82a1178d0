"""What only a GPU can really show. Each test imports torch a few times, so there are few of them."""

import pytest

from orchestrator.api.doctor import gpu_checks
from orchestrator.catalog import machine
from tests.rigs.matrices import by_cell, run_scripts, shown

SHOWS_ITS_GPUS = """
import torch
assert not torch.cuda.is_available() or torch.ones(3, device="cuda").sum().item() == 3
print("sees:", *(f"GPU-{torch.cuda.get_device_properties(n).uuid}" for n in range(torch.cuda.device_count())))
"""
# The first run is small, and is measured. The next two wait for each other, and then want 60% of the card each.
CROWDS = """
import lib, torch
small, second = torch.ones(1000, device="cuda"), not first()
if second:
    meet(2)
    try:
        large = torch.ones(torch.cuda.get_device_properties(0).total_memory * 6 // 10, dtype=torch.uint8, device="cuda")
    finally:
        (folder / f"{os.getpid()}.tried").touch()
    while len(list(folder.glob("*.tried"))) < 2:
        time.sleep(0.02)
time.sleep(0.5)
"""
TOO_LARGE = """
import torch
torch.ones(2 * torch.cuda.get_device_properties(0).total_memory, dtype=torch.uint8, device="cuda")
"""
# Half precision has no odd number above 2048. The library only uses it on a GPU, so a CPU run finds nothing.
SUMS = """
import torch
def total(values):
    return (values.to(torch.float16) if {halves} and values.is_cuda else values).sum().item()
"""
COUNTS = """
import sums, torch
values = torch.ones(2049, device="cuda" if torch.cuda.is_available() else "cpu")
assert sums.total(values) == 2049, "the sum lost an element"
"""


def seen(firstbad, done, position):
    return shown(firstbad, done, position)["log"].rpartition("sees:")[2].split()


def test_finds_the_gpus_that_torch_sees(firstbad, host):
    found = machine.describe()
    assert sorted(gpu.uuid for gpu in found.gpus) == sorted(host.uuids)
    assert all(gpu.memory and gpu.capability for gpu in found.gpus)
    checks = {one.subject: one.rules_out for one in gpu_checks(found)}
    assert checks["GPUs"] is None and checks["driver's library"] is None


def test_a_probe_sees_the_gpus_that_it_asks_for(firstbad, host):
    counts = {"none": 0, "one": 1, "all": len(host.uuids), "more": len(host.uuids) + 1}
    cases = {name: (f"gpus = {count}", SHOWS_ITS_GPUS) for name, count in counts.items()}
    done = run_scripts(firstbad, cases, f"with = ['{host.torch}']")
    assert by_cell(done) == {"none": "pass", "one": "pass", "all": "pass", "more": "skip"}
    none, one, every = (seen(firstbad, done, position) for position in range(3))
    assert none == [] and len(one) == 1 and one[0] in host.uuids and sorted(every) == sorted(host.uuids)


def test_small_probes_share_a_gpu_and_one_that_is_crowded_out_runs_again_alone(
    firstbad, index, host, signals, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", host.uuids[0])
    index.series("lib", ["1.0", "1.1", "1.2"], lambda _: "")
    spec = f"with = ['{host.torch}']\n[axes]\nlib = {{ range = '>=1' }}"
    done = run_scripts(
        firstbad, {"a": ("gpus = 1\ntimeout = 120", signals.prelude + CROWDS)}, spec, "--jobs 3"
    )
    assert by_cell(done) == {"1.0": "pass", "1.1": "pass", "1.2": "pass"}
    assert len(signals.all) == 3 and "ended differently when it shared a GPU" in done.err


@pytest.mark.parametrize("breaks", ["variable", "library"])
def test_a_probe_that_cannot_reach_its_gpu_does_not_pass(firstbad, host, tmp_path, breaks):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "libcuda.so.1").write_text("not a library")
    env = "CUDA_VISIBLE_DEVICES = ''" if breaks == "variable" else f"LD_LIBRARY_PATH = '{tmp_path}/broken'"
    ran = f"open('{tmp_path}/ran', 'w')"
    done = run_scripts(firstbad, {"a": (f"gpus = 1\nenv = {{ {env} }}", ran)}, f"with = ['{host.torch}']")
    assert by_cell(done) == {"a": "error"} and "driver does not" in by_cell(done, "reason")["a"]
    assert not (tmp_path / "ran").exists()


def test_asking_for_more_than_an_idle_card_has_is_a_failure(firstbad, host):
    done = run_scripts(firstbad, {"a": ("gpus = 1", TOO_LARGE)}, f"with = ['{host.torch}']")
    assert by_cell(done) == {"a": "fail"} and "GPU ran out of memory" in by_cell(done, "signature")["a"]


def test_bisects_a_regression_that_only_a_kernel_shows(firstbad, index, host):
    index.series("sums", [f"1.{n}" for n in range(4)], lambda version: SUMS.format(halves=version >= "1.2"))
    firstbad.write("repro.py", COUNTS)
    done = firstbad.json(f"bisect repro.py --package sums --good 1.0 --with {host.torch} --gpus 1 --no-fix")
    assert (done["last_good"], done["first_bad"]) == ("1.1", "1.2")
