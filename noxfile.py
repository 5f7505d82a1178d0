"""The project's tasks. `nox -l` lists them, and arguments after `--` go to pytest."""

import os
import shutil
import sys
from pathlib import Path

import nox

# One more than the cores, as tests also wait.
PARALLEL = f"--numprocesses={min((os.cpu_count() or 1) + 1, 8)}"
GPU_KIT = Path(".gpu-kit")
GPU_KIT_LIMIT = 55e6  # With the checkout, that stays under 60 MB.

nox.options.sessions = ["tests", "lint"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"


@nox.session
def tests(session: nox.Session) -> None:
    """The hermetic tests: real uv and real processes, against an index on loopback."""
    _pytest(session, PARALLEL, "--dist=worksteal")


@nox.session
def slow(session: nox.Session) -> None:
    """The hermetic tests that take several seconds each."""
    _pytest(session, "-m", "slow and not soak", PARALLEL, "--dist=worksteal")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, mypy on the source, and the order of the layers."""
    _install(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def rigs(session: nox.Session) -> None:
    """Containers and hosts, against a Docker engine, sshd and Slurm that the tests start. Needs root."""
    _pytest(session, "-m", "rigs", "-rs")


@nox.session
def real(session: nox.Session) -> None:
    """Real regressions on the real index, with one torch release (4 GB)."""
    _pytest(session, "-m", "real")


@nox.session
def heavy(session: nox.Session) -> None:
    """The shipped cases that need several torch releases, and training jobs under real launchers."""
    _pytest(session, "-m", "heavy", "-rs")


@nox.session
def soak(session: nox.Session) -> None:
    """The hermetic tests that are too long for CI, such as fifty rounds of killing commands."""
    _pytest(session, "-m", "soak", PARALLEL)


@nox.session
def gpu(session: nox.Session) -> None:
    """Probes on a real GPU, with the torch of the Python that runs nox. After gpu_kit, it needs no network."""
    if not shutil.which("nvidia-smi"):
        session.skip("This machine has no nvidia-smi, so no NVIDIA GPU")
    offline = ["--no-index", f"--find-links={GPU_KIT}"] if GPU_KIT.exists() else []
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.env["GPU_TEST_PYTHON"] = os.environ.get("GPU_TEST_PYTHON", sys.executable)
    session.env["PYTHONPATH"] = None  # It may be how nox was found.
    session.install(*offline, "--constraint", "requirements-dev.txt", *_gpu_requirements())
    session.install(*offline, "--no-deps", "--editable", ".")
    session.run("pytest", "tests/gpu", "-m", "gpu", "-rs", "--durations=0", *session.posargs)
    session.run("python", "-m", "benchmarks.cards")


@nox.session
def gpu_kit(session: nox.Session) -> None:
    """Download the wheels that `nox -s gpu` needs on x86-64 Linux with Python 3.12, to carry there."""
    shutil.rmtree(GPU_KIT, ignore_errors=True)
    session.install("pip")
    target = ["--only-binary=:all:", "--python-version=3.12", f"--dest={GPU_KIT}"]
    target += [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(28, 16, -1)]
    wanted = [*_gpu_requirements(), "nox", "hatchling", "editables"]
    session.run("pip", "download", "--quiet", "--constraint=requirements-dev.txt", *target, *wanted)
    size = sum(wheel.stat().st_size for wheel in GPU_KIT.iterdir())
    if size > GPU_KIT_LIMIT:
        session.error(f"{GPU_KIT} holds {size / 1e6:.0f} MB, which is too much to carry.")
    session.log(f"{GPU_KIT} holds {size / 1e6:.0f} MB.")


@nox.session
def benchmark(session: nox.Session) -> None:
    """One of the scripts in benchmarks/, with its arguments: `nox -s benchmark -- peers --rounds 1`."""
    name, *arguments = session.posargs or ["peers"]
    _install(session)
    session.install("--constraint", "requirements-dev.txt", "tox==4.71.1", "tox-uv==1.40.1")
    session.run("python", "-m", f"benchmarks.{name}", *arguments)


def _gpu_requirements() -> list[str]:
    """Return what the GPU tests need. They make no data frame, and pandas is a fifth of the size."""
    own = nox.project.load_toml()["project"]["dependencies"]
    return [*(line for line in own if not line.startswith("pandas")), "pytest", "pytest-timeout"]


def _install(session: nox.Session) -> None:
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--editable", ".[cluster]", "--requirement", "requirements-dev.txt")


def _pytest(session: nox.Session, *options: str) -> None:
    _install(session)
    session.run("pytest", *options, *session.posargs)
