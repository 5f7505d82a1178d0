import gc
import os

import pytest

from tests.rigs import gpus
from tests.rigs.apptainer import apptainer  # noqa: F401
from tests.rigs.command import Firstbad
from tests.rigs.docker import containers, engine, registry  # noqa: F401
from tests.rigs.index import Index
from tests.rigs.signals import Signals
from tests.rigs.slurm import slurm, slurm_daemons  # noqa: F401
from tests.rigs.user import account, user  # noqa: F401

# Nothing listens on the discard port, so a default that reaches out fails at once.
NOWHERE = "http://127.0.0.1:9"
# firstbad lets uv fetch a missing Python. Here that is off, even for fixtures and for what the tests start.
NO_PYTHON_DOWNLOADS = {"UV_PYTHON_DOWNLOADS": "never", "UV_PYTHON_INSTALL_MIRROR": NOWHERE}
os.environ.update(NO_PYTHON_DOWNLOADS)
# As the command does. What is collected lasts to the end, and looking for cycles in it takes a tenth of the time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def firstbad(tmp_path, capfd, monkeypatch):
    """The command, with its own working folder, store and cache, on a machine without GPUs."""
    for name in list(os.environ):
        if name.startswith(
            ("FIRSTBAD_", "CUDA_", "HIP_", "ROCR_", "TORCH_CUDA_", "LD_", "PYTHONPATH", "FORCE_COLOR")
        ):
            monkeypatch.delenv(name)
    for name in ("work", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("FIRSTBAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FIRSTBAD_TORCH_INDEX", NOWHERE)
    monkeypatch.setenv("FIRSTBAD_NGC_REGISTRY", NOWHERE)
    monkeypatch.setenv("FIRSTBAD_ENGINE", "docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    monkeypatch.setenv("PATH", str(gpus.stand_in(tmp_path / "bin", 0)), prepend=os.pathsep)
    command = Firstbad(tmp_path / "work", capfd, monkeypatch)
    yield command
    command.close()


@pytest.fixture
def index(firstbad, monkeypatch):
    """An empty index on loopback, and the only one that firstbad is set up to use."""
    for name in list(os.environ):
        if (
            name.startswith(("UV_", "PIP_", "SSL_CERT_")) or name.lower().endswith("_proxy")
        ) and name not in NO_PYTHON_DOWNLOADS:
            monkeypatch.delenv(name)
    server = Index()
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
    monkeypatch.setenv("FIRSTBAD_TORCH_INDEX", server.torch)
    yield server
    server.close()


@pytest.fixture
def signals(tmp_path):
    return Signals(tmp_path / "signals")


@pytest.fixture
def private(index):
    """A second index, which firstbad is not set up to use."""
    server = Index()
    yield server
    server.close()


@pytest.fixture
def lib(firstbad, index):
    """`lib` 1.0 to 1.7, which breaks `repro.py` from 1.5 on."""
    good, bad = "def work():\n    return 1\n", "def work():\n    raise ValueError('the bug')\n"
    index.series("lib", [f"1.{n}" for n in range(8)], lambda version: bad if version >= "1.5" else good)
    firstbad.write("repro.py", "import lib\nlib.work()\n")


@pytest.fixture
def no_guess(monkeypatch):
    """Makes a search halve its range, for a test that needs it to meet the versions that a guess would pass over."""
    monkeypatch.setattr("orchestrator.questions.locate.releases.guess_for", lambda *_: None)


@pytest.fixture
def bisect(firstbad, index):
    """Publishes `lib` 1.0, 1.1... with these sources, and bisects `import lib`."""
    firstbad.write("repro.py", "import lib\n")

    def run(sources, options="--good 1.0 --no-fix", code=0):
        for minor, source in enumerate(sources):
            details = source if isinstance(source, dict) else {"code": source}
            index.add("lib", f"1.{minor}", uploaded=f"{2010 + minor}-06-01", **details)
        return firstbad.json("bisect repro.py --package lib --jobs 1", options, code=code)

    return run
