"""Check a host's Pythons and its shell's variables, and give the cure for each gap."""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from orchestrator.api.check import Check
from orchestrator.catalog.gpus import has_code_for
from orchestrator.hosts.set_up import SetUp
from orchestrator.model.machine import Gpu, Interpreter


def set_up_checks(set_up: SetUp, pythons: Sequence[Interpreter], gpus: Sequence[Gpu]) -> Iterator[Check]:
    yield from _python_checks(set_up, pythons)
    if set_up.long_tmpdir and set_up.can_shorten:
        yield Check("TMPDIR", f"{set_up.long_tmpdir} is long, so probes reach it through a link in /tmp")
    elif set_up.long_tmpdir:
        yield Check(
            "TMPDIR",
            f"{set_up.long_tmpdir} is long, and /tmp is not writable",
            "Cases that open a Unix socket, as multiprocessing does. Set TMPDIR to a shorter path.",
        )
    if set_up.architectures and gpus:
        yield _architectures_check(set_up.architectures, gpus)


def _python_checks(set_up: SetUp, pythons: Sequence[Interpreter]) -> Iterator[Check]:
    has_old = set_up.downloads_python or any(one.minor in ("3.9", "3.10") for one in pythons)
    yield Check(
        "Python",
        ", ".join(sorted({one.version for one in pythons}, key=Version)),
        None if has_old else "torch before 1.13 needs Python 3.10 or older: `uv python install 3.9`.",
    )
    for path, folders in set_up.libraries.items():
        yield Check(
            "Python's libraries",
            f"{path} needs {', '.join(folders)} on LD_LIBRARY_PATH, which its probes are given",
        )
    if set_up.downloads_python:
        yield Check("other Pythons", "uv may download one when a cell needs it")
    else:
        yield Check(
            "other Pythons",
            "uv's settings forbid downloads",
            "Cells that need another Python. Install it yourself, or set UV_PYTHON_DOWNLOADS=automatic, "
            "turn off UV_OFFLINE, and name any mirror in UV_PYTHON_INSTALL_MIRROR.",
        )


def _architectures_check(listed: str, gpus: Sequence[Gpu]) -> Check:
    entries = [re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", one) for one in listed.replace(";", " ").split()]
    # Names such as `Ampere` are left to torch.
    built = [f"{'compute' if one[3] else 'sm'}_{one[1]}{one[2]}" for one in entries if one]
    for gpu in gpus:
        if all(entries) and not has_code_for(gpu, built):
            cure = f"Add {gpu.capability} to TORCH_CUDA_ARCH_LIST, or unset it."
            return Check("TORCH_CUDA_ARCH_LIST", listed, f"Running source builds on the {gpu.model}. {cure}")
    return Check("TORCH_CUDA_ARCH_LIST", listed)
