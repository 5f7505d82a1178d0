"""These tests run twice: on a real GPU under `nox -s gpu`, and against the stand-ins under `nox -s slow`."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from orchestrator.catalog import nvidia
from tests.rigs import gpus

# The `firstbad` fixture clears or changes these, to make a machine without GPUs.
SHELL = dict(os.environ)
KEPT = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
DESCRIBE = """
import json, sys, torch
sites = "\\n".join(folder for folder in sys.path if folder.endswith("-packages"))
cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
print(json.dumps([sites, [f"GPU-{card.uuid}" for card in cards]]))
"""


@dataclass
class Host:
    uuids: list[str]
    """torch sees these GPUs when firstbad plays no part."""
    torch: str
    """This package on the index gives a probe that torch."""


@pytest.fixture(scope="session")
def real_torch():
    """Return the lines of a .pth file that finds the machine's own torch, and the GPUs that it sees."""
    if not nvidia.list_gpus()[0]:
        pytest.skip("needs an NVIDIA GPU")
    python = SHELL.get("GPU_TEST_PYTHON", sys.executable)
    done = subprocess.run([python, "-c", DESCRIBE], capture_output=True, text=True, env=SHELL)
    assert done.returncode == 0, f"Name a Python that has torch in GPU_TEST_PYTHON.\n{done.stderr}"
    site, uuids = json.loads(done.stdout.splitlines()[-1])
    assert uuids, f"The torch of {python} sees no GPU."
    return site, uuids


@pytest.fixture(
    params=[pytest.param("real", marks=pytest.mark.gpu), pytest.param("stand-in", marks=pytest.mark.slow)]
)
def host(request, firstbad, index, tmp_path, monkeypatch):
    if request.param == "stand-in":
        gpus.give(monkeypatch, tmp_path, 2)
        site, uuids = tmp_path / "site", [f"GPU-{n:08x}-0000-0000-0000-000000000000" for n in range(2)]
        site.mkdir()
        gpus.track_memory(tmp_path / "bin")
        (site / "torch.py").write_text(gpus.torch())
    else:
        for name in SHELL.keys() & KEPT:
            monkeypatch.setenv(name, SHELL[name])
        site, uuids = request.getfixturevalue("real_torch")
    # torch is far too large to carry to the machine, so this wheel only points at the one that is there.
    index.add("host-torch", "1.0", files={"host_torch.pth": f"{site}\n"})
    return Host(uuids, "host-torch")
