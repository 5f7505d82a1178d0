"""Likely slips in how a case was given, for when a search has no answer."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.model.case import Case
from orchestrator.model.probe import Probe


def hints(case: Case, package: str | None, probes: Iterable[Probe]) -> Iterator[str]:
    texts = "\n".join(dict.fromkeys(probe.summary for probe in probes))
    for name in dict.fromkeys(re.findall(r"No such file or directory: '([^'/][^']*)'", texts)):
        if (case.root / name).exists() or Path(name).exists():
            yield f"{name} is not in the probe's working folder. Add it: --data {shlex.quote(name)}"
    for name in list(dict.fromkeys(re.findall(r"No module named '(\w+)'", texts)))[:2]:
        if _holds(case.root, name) or _holds(case.root / "src", name):
            yield f"{name} is your own, and is not installed. Add `--with .`, or `--env PYTHONPATH=.` if it cannot be."
        elif name.lower().replace("_", "-") != package:
            yield f"If the case needs {name}, add its package with --with."
    if package and _holds(case.root, module := package.replace("-", "_")):
        yield f"{case.root / module} is imported in place of the {package} under test. Run from another folder."


def _holds(folder: Path, module: str) -> bool:
    return (folder / module / "__init__.py").exists() or (folder / f"{module}.py").exists()
