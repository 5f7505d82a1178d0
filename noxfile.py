"""The project's tasks. `nox -l` lists them, and arguments after `--` go to pytest."""

import os

import nox

# One more than the cores, as tests also wait.
PARALLEL = f"--numprocesses={min((os.cpu_count() or 1) + 1, 8)}"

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
    _pytest(session, "-m", "slow", PARALLEL, "--dist=worksteal")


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
    """The shipped cases that need several torch releases."""
    _pytest(session, "-m", "heavy", "-rs")


@nox.session
def soak(session: nox.Session) -> None:
    """Fifty rounds of killing commands at random moments."""
    _pytest(session, "-m", "soak", PARALLEL)


@nox.session
def benchmark(session: nox.Session) -> None:
    """One of the scripts in benchmarks/, with its arguments: `nox -s benchmark -- peers --rounds 1`."""
    name, *arguments = session.posargs or ["peers"]
    _install(session)
    session.install("--constraint", "requirements-dev.txt", "tox==4.71.1", "tox-uv==1.40.1")
    session.run("python", "-m", f"benchmarks.{name}", *arguments)


def _install(session: nox.Session) -> None:
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--editable", ".[cluster]", "--requirement", "requirements-dev.txt")


def _pytest(session: nox.Session, *options: str) -> None:
    _install(session)
    session.run("pytest", *options, *session.posargs)
