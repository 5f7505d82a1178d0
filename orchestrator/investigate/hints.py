"""This guesses at slips in how a case was given, for when a search has no answer."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import TrialResult
from orchestrator.model.case import Case


def hints(case: Case, package: str | None, results: Iterable[TrialResult]) -> Iterator[Remark]:
    errors = (error for result in results for error in result.observation.failures.values())
    texts = "\n".join(dict.fromkeys(error.text for error in errors))
    for name in dict.fromkeys(re.findall(r"No such file or directory: '([^'/][^']*)'", texts)):
        if (case.root / name).exists() or Path(name).exists():
            yield Remark(Topic.ADD_DATA, name=name, quoted=shlex.quote(name))
    for name in list(dict.fromkeys(re.findall(r"No module named '(\w+)'", texts)))[:2]:
        if _holds(case.root, name) or _holds(case.root / "src", name):
            yield Remark(Topic.ADD_PROJECT, name=name)
        elif name.lower().replace("_", "-") != package:
            yield Remark(Topic.ADD_PACKAGE, name=name)


def _holds(folder: Path, module: str) -> bool:
    return (folder / module / "__init__.py").exists() or (folder / f"{module}.py").exists()
