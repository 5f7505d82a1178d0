"""Find the Python interpreters that are installed on this machine, and have uv fetch one that is not."""

import json
import os
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from packaging.version import Version

from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Unmet
from orchestrator.model.events import Stage
from orchestrator.model.machine import Interpreter
from orchestrator.model.versions import as_version
from orchestrator.system import folders, inherit, process, uv
from orchestrator.system.watch import Watch

OLDEST = Version("3.7")
_UNUSUAL = re.compile("PyPy|Graal|free-threading")
DOWNLOAD_SETTINGS = (
    "UV_PYTHON_DOWNLOADS",
    "UV_PYTHON_DOWNLOADS_JSON_URL",
    "UV_PYTHON_INSTALL_MIRROR",
    "UV_ASTRAL_MIRROR_URL",
    "UV_OFFLINE",
)
"""The variables that also hold on a remote host, unless it sets its own."""


def own() -> Interpreter:
    """Return the Python that firstbad runs on, or its base interpreter if that is in a venv."""
    path = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    return Interpreter(str(path), platform.python_version(), sys.version)


@cache
def installed(cache_folder: Path) -> tuple[Interpreter, ...]:
    """Return every usual CPython: firstbad's own first, then the others from newest to oldest.

    uv is asked only for those that it manages. It would question each of the others once for every name that it has.
    """
    listing = process.ask(
        *(uv.binary(), "python", "list", "--only-installed", "--all-versions", "--output-format=json"),
        *("--no-config", "--offline", f"--cache-dir={cache_folder}"),
        variables={**os.environ, "UV_PYTHON_SEARCH_PATH": os.devnull},
    )
    programs = [entry["path"] for entry in json.loads(listing or "[]") if entry["variant"] == "default"]
    programs += [
        str(program)
        for folder in search_folders()
        for program in _matching(Path(folder), "python*")
        if re.fullmatch(r"python(3(\.\d+)?)?", program.name)
    ]
    paths = dict.fromkeys(map(os.path.realpath, programs))
    with ThreadPoolExecutor() as threads:
        found = filter(None, threads.map(describe, [path for path in paths if path != own().path]))
        others = [
            interpreter
            for interpreter in found
            if (version := as_version(interpreter.version))
            and version >= OLDEST
            and not _UNUSUAL.search(interpreter.build)
        ]
    return own(), *sorted(others, key=lambda interpreter: Version(interpreter.version), reverse=True)


def describe(path: str) -> Interpreter | None:
    printed = process.ask(path, "-I", "-S", "-c", "import sys; print(sys.version)")
    if not printed:
        return None
    return Interpreter(path, printed.split()[0].rstrip("+"), printed.removesuffix("\n"))


def find(wanted: str | None, cache_folder: Path) -> Interpreter:
    """Return the interpreter for a version such as 3.11 or 3.11.7, or for a path."""
    if wanted and os.sep in wanted:
        if found := describe(wanted):
            return found
        raise Unmet(f"{wanted} is not a Python that runs.")
    if wanted is None or is_version(own(), wanted):
        return own()
    return choose(wanted, installed(cache_folder))


def choose(wanted: str, available: Sequence[Interpreter]) -> Interpreter:
    for interpreter in available:
        if is_version(interpreter, wanted):
            return interpreter
    minors = ", ".join(sorted({interpreter.minor for interpreter in available}, key=Version))
    raise Unmet(
        f"Python {wanted} is not installed (found: {minors}). "
        f"Install it, for example with `uv python install {wanted}`."
    )


def fetch(wanted: str, cache_folder: Path, watch: Watch) -> Interpreter:
    """Have uv download a Python into its own folder. Raise Unmet, with uv's reason, if it will not or cannot.

    uv is asked for a venv, because `uv python install` would ignore `python-downloads = "manual"`. Unlike our
    other uses of uv, this one has the user's variables and configuration files.
    """
    watch.say(f"downloading Python {wanted}", Stage.DOWNLOADING)
    with folders.scratch() as scratch:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_VENV_")}
        variables |= {"UV_PYTHON_SEARCH_PATH": str(scratch), "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        arguments = ["venv", "--quiet", "--no-project", f"--python=cpython@{wanted}", str(scratch / "venv")]
        arguments.append(f"--cache-dir={cache_folder}")
        run = partial(process.capture, folder=Path.cwd(), variables=variables, watch=watch, limit=uv.LIMIT)
        code, printed = run([uv.binary(), *arguments])
        if (wanted_uv := re.search(r"Required uv version `(.+?)`", printed)) and (
            theirs := uv.within(wanted_uv[1])
        ):
            code, printed = run([theirs, *arguments])
        if not code and (found := describe(str((scratch / "venv" / "bin" / "python").resolve()))):
            installed.cache_clear()
            return found
    raise Unmet(why_not_fetched(printed))


def may_download() -> bool:
    """Return whether the user's variables and configuration files let uv download a Python."""
    settings = process.ask(uv.binary(), "venv", "--show-settings", variables=dict(os.environ)) or ""
    forbidding = r"python_downloads: (Manual|Never)|python_preference: OnlySystem|connectivity: Offline"
    return not re.search(forbidding, settings)


def why_not_fetched(printed: str) -> str:
    """Return sentences that give the cause in what uv printed, and name the settings that matter."""
    lines = [re.sub(r"^\s*(error|cause|Caused by|hint): ", "", line) for line in printed.splitlines() if line]
    cause = without_credentials(lines[-1]).rstrip(".") if lines else "what it fetched does not run"
    return f"uv did not fetch it: {cause}. It follows UV_PYTHON_DOWNLOADS and UV_PYTHON_INSTALL_MIRROR."


def find_or_fetch(wanted: str | None, cache_folder: Path, watch: Watch) -> Interpreter:
    try:
        return find(wanted, cache_folder)
    except Unmet as missing:
        if not wanted or os.sep in wanted:
            raise
        try:
            return fetch(wanted, cache_folder, watch)
        except Unmet as error:
            raise Unmet(f"{missing} {error}") from None


def is_version(interpreter: Interpreter, wanted: str) -> bool:
    return f"{interpreter.version}.".startswith(f"{wanted}.")


def search_folders() -> Iterator[str]:
    """Yield the folders that may hold a Python.

    PATH is not enough: pyenv's shims fail for inactive versions, and neither conda's other environments nor
    the tool cache of GitHub's runners are on it.
    """
    yield from inherit.search_path().split(os.pathsep)
    home, env = Path.home(), os.environ.get
    prefixes = _matching(Path(env("PYENV_ROOT") or home / ".pyenv"), "versions/*")
    if tools := env("RUNNER_TOOL_CACHE") or env("AGENT_TOOLSDIRECTORY"):
        prefixes += _matching(Path(tools), "Python/*/*/")
    roots = [home / name for name in ("miniconda3", "anaconda3", "miniforge3", "micromamba", ".conda")]
    roots += [Path(root) for root in (env("MAMBA_ROOT_PREFIX"), env("CONDA_PREFIX"), "/opt/conda") if root]
    for root in roots:
        prefixes += [root, *_matching(root, "envs/*")]
    if (listed := home / ".conda" / "environments.txt").is_file():
        prefixes += map(Path, listed.read_text(errors="replace").splitlines())
    yield from (str(prefix / "bin") for prefix in prefixes if os.access(prefix / "bin", os.R_OK))


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Return the matches in order. There are none in a folder that is closed to us, such as another user's home."""
    return sorted(folder.glob(pattern)) if os.access(folder, os.R_OK) else []
