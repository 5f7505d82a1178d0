"""What a run lacked in order to get going: a module, a program, a pytest plugin or a file."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.model.case import Case
from orchestrator.model.events import Note
from orchestrator.model.signature import Signature
from orchestrator.model.trial import TrialResult
from orchestrator.questions.core.messages import Message

Kind = Literal["module", "program", "distribution", "plugin"]

_WORDINGS: dict[Kind, str] = {
    "module": r"No module named '?([\w.]+)|Missing optional dependency '([\w.]+)",
    "program": r"([\w.-]+) is not in the environment|\b([\w.-]+): (?:command )?not found",
    "distribution": r"No package metadata was found for ([\w.-]+)|The '([\w.-]+)[^']*' distribution was not found",
    "plugin": (
        r"pytest\S*: error: unrecognized arguments: (-\S+)|__main__.py: error: unrecognized arguments: (-\S+)"
        r"|fixture '(\w+)' not found|Unknown config option: (\w+)|Missing required plugins: ([\w-]+)"
        r"|'(\w+)' not found in `markers`|Unknown pytest.mark.(\w+)|(async) def functions are not natively"
    ),
}


@dataclass(frozen=True)
class Lack:
    kind: Kind
    name: str
    """Of a plugin, the option, fixture or marker that it would bring."""


def lacks_in(text: str) -> list[Lack]:
    found = (
        Lack(kind, match[match.lastindex or 0].rstrip("."))
        for kind, wording in _WORDINGS.items()
        for match in re.finditer(wording, text)
    )
    return list(dict.fromkeys(found))


def lacks_of(errors: Iterable[Signature]) -> list[Lack]:
    return lacks_in(
        "\n".join(dict.fromkeys(text for error in errors for text in (error.text, error.printed)))
    )


def is_incomplete(errors: Iterable[Signature]) -> bool:
    """Return whether a whole package is missing. A module that is missing within one may have been moved."""
    return any("." not in lack.name for lack in lacks_of(errors))


def folder_of(module: str, root: Path) -> Path | None:
    """Return the folder from which one of a project's own modules is imported, if it is one."""
    path = module.replace(".", "/")
    for folder in (root, root / "src"):
        if (folder / f"{path}.py").is_file() or any((folder / path).glob("*.py")):
            return folder
    return None


def hints(case: Case, package: str | None, results: Iterable[TrialResult]) -> Iterator[Note]:
    """Guess at slips in how a case was given, for when a search has no answer."""
    errors = [error for result in results for error in result.observation.failures.values()]
    texts = "\n".join(dict.fromkeys(error.text for error in errors))
    for name in dict.fromkeys(re.findall(r"No such file or directory: '([^'/][^']*)'", texts)):
        if (case.root / name).exists() or Path(name).exists():
            yield Message.ADD_DATA(name=name, quoted=shlex.quote(name))
    for lack in [lack for lack in lacks_in(texts) if "." not in lack.name][:2]:
        if lack.kind == "plugin":
            yield Message.ADD_PLUGIN(name=lack.name)
        elif lack.kind == "module" and folder_of(lack.name, case.root):
            yield Message.ADD_PROJECT(name=lack.name)
        elif lack.name.lower().replace("_", "-") != package:
            yield Message.ADD_PACKAGE(name=lack.name)
