"""Find the `apptainer` program, and run it apart from the user's own settings for it."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from orchestrator.model.errors import Unmet
from orchestrator.system import folders, inherit, process
from orchestrator.system.watch import Watch

NAME = "apptainer"
OLDEST = Version("1.1")
BUILD_LIMIT = 6 * 3600.0
FATAL = re.compile(r"^(?:\x1b\[\d+m)*(?:FATAL:|ERROR +:) +(.*)", re.MULTILINE)
_PASSED = (
    *("PATH", "HOME", "TMPDIR", "TERM", "LD_LIBRARY_PATH", "DOCKER_CONFIG", "APPTAINER_TMPDIR"),
    # A memory limit is set through the user's systemd session.
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)
"""Apptainer gets only these variables. APPTAINER_BIND and APPTAINERENV_* would let the host into a container."""


def is_installed() -> bool:
    return shutil.which(NAME) is not None


def version() -> str:
    """Return Apptainer's version. Raise Unmet, saying what to do, if there is no usable one."""
    cure = "Load its module, as in `module load apptainer` (for a host, under `setup`), or install it."
    found = re.search(r"\d+\.\d+\.\d+", process.ask(NAME, "--version", variables=variables()) or "")
    if not found:
        raise Unmet(f"There is no apptainer on PATH that runs. {cure}")
    if Version(found[0]) < OLDEST:
        raise Unmet(f"Apptainer {found[0]} is too old: firstbad needs {OLDEST} or newer. {cure}")
    return found[0]


def check_permission() -> None:
    """Raise Unmet if the kernel will not let Apptainer start a container. It is tried on an empty image."""
    with folders.scratch() as scratch:
        (scratch / "empty").mkdir()
        error = fatal_error(call(["exec", "--containall", "empty", "true"], scratch, Watch())[1])
    if "namespace" in error:
        cure = (
            "Ask the host's administrator to allow user namespaces (user.max_user_namespaces, and on Ubuntu "
            "an AppArmor profile for Apptainer), or to install apptainer-suid."
        )
    elif "capability set" in error:
        cure = "Run firstbad as a user other than root."
    else:
        return
    raise Unmet(f"Apptainer cannot start a container here: {error}. {cure}")


def variables() -> dict[str, str]:
    return inherit.inherited(*_PASSED, *inherit.NETWORK, *inherit.IDENTITY)


def call(
    arguments: Sequence[str], folder: Path, watch: Watch, more: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """Run Apptainer with `folder` for its temporary files, and return its exit code and output."""
    settings = {"APPTAINER_TMPDIR": str(folder), **variables(), **(more or {})}
    return process.capture(
        [NAME, "--nocolor", *arguments], folder=folder, variables=settings, watch=watch, limit=BUILD_LIMIT
    )


def fatal_error(printed: str) -> str:
    """Return the line in which Apptainer says why it gave up."""
    lines = FATAL.findall(printed) or printed.splitlines()
    return str(lines[-1]).strip().rstrip(".")[-400:] if lines else "it printed nothing"
