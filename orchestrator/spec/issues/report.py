"""What an issue gives to work with, and what it lacks."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from orchestrator.model.signature import Signature
from orchestrator.spec.issues.claims import installed_by, listed_claims, settle, stated_claims
from orchestrator.spec.issues.passages import PROMPT, Passage, passages_of
from orchestrator.spec.issues.script import script_of
from orchestrator.spec.scaffold import installed_modules, package_of, scaffold
from orchestrator.spec.well_known import WELL_KNOWN

MAX_BYTES = 500_000
"""Several times what GitHub allows in an issue."""

_FEW = 4
"""More versions than these are a listing of an environment, and say nothing of what the script needs."""
_QUOTED_ERROR = re.compile(r"(`?)\b((?:[A-Z]\w{0,60})?(?:Error|Exception): [^`\n]+)")
_OTHER_ERROR = re.compile(r"(?m)^ *((?:[a-z_]\w*\.)+[A-Z]\w*: \S.*)")
_HEADER = re.compile(r"(?ims)^#\s*///\s*script\s*$.*?(?:^#\s*///\s*$\n?|(?=^[^#\n])|\Z)")


@dataclass(frozen=True)
class Report:
    code: str
    error: Signature | None
    log: str
    """The passage that shows the error."""
    failed: dict[str, str]
    worked: dict[str, str]
    """Like `failed`, versions by package. Either may have `python`."""
    packages: dict[str, str]
    """What the code needs, each with its extras."""
    unknown: tuple[str, ...] = ()
    """Imports that may be the reporter's own modules, whose namesakes on an index would be a stranger's."""

    @property
    def missing(self) -> list[str]:
        needed = {*self.packages, *map(package_of, self.unknown)}
        # Code that imports no package can only be about Python.
        subjects = (needed or {"python"}) if self.code else self.failed.keys() - {"python"}
        found = {
            "code": self.code,
            "error": self.error,
            "versions": subjects & self.failed.keys(),
            "packages": not self.unknown,
        }
        return [part for part, is_there in found.items() if not is_there]

    @property
    def can_run(self) -> bool:
        return self.missing in ([], ["error"])

    @property
    def spare(self) -> list[str]:
        """Return the listed packages that are added if the error does not show without them."""
        return [name for name in self.failed if name in WELL_KNOWN and name not in self.packages]

    def as_case(self, *, pinned: bool) -> str:
        """Return the text of a case. Unless it is `pinned`, the versions are left to the two sides."""
        pins = self.failed if pinned else {}
        lines = [
            name + extras + (f"=={pins[name]}" if name in pins else "")
            for name, extras in self.packages.items()
        ]
        return scaffold(self.log, self.error, code=self.code, needs=lines, unknown=self.unknown)


def read_report(
    text: str, read_error: Callable[[str], Signature | None], given: Sequence[str] = ()
) -> Report:
    """Read an issue. `given` names packages that the user vouches for, and so accounts for unknown imports."""
    passages = list(passages_of(text))
    script = script_of(passages)
    error, log = _error_in(passages, read_error)
    stack = [package_of(module) for module in reversed(installed_modules(log, error))]

    claims, installed = list(listed_claims(passages)), dict(installed_by(passages))
    named = {*installed, *given, *stack, *(claim.name for claim in claims)}
    imported = {module: _provider(module, named) for module in script.modules}
    words = {name: name for name in (*WELL_KNOWN, *named, *imported.values())}
    claims += stated_claims(
        passages, words | {canonicalize_name(key): name for key, name in imported.items()}
    )
    sure = {*WELL_KNOWN, *named, *(claim.name for claim in claims)} - {"python"}
    suspects = [name for name in (*stack, *imported.values()) if name in imported.values() or not imported]
    failed, worked = settle(claims, sorted(suspects, key=lambda name: name not in sure))

    # A name after `pip install` or on the stack needs more to show that it is the index's package.
    others = [*stack, *installed, *(worked if len(worked) <= _FEW else ())]
    is_used = {*failed, *worked, *WELL_KNOWN.intersection(installed if script.code else stack)}.__contains__
    needed = [*imported.values(), *given, *filter(is_used, others)]
    # The reporter often names just the dependency that broke the package which the script imports.
    needed += failed if failed.keys().isdisjoint(needed) and len(failed) <= _FEW else ()
    packages = {name: installed.get(name, "") for name in needed if name in sure}
    unknown = [
        module for module, name in imported.items() if name not in sure and module not in script.optional
    ]
    # A header of the reporter's could ask for the user's secrets and files.
    code = _HEADER.sub("", script.code).lstrip("\n")
    return Report(code, error, log, failed, worked, packages, () if given else tuple(unknown))


def _provider(module: str, named: Collection[str]) -> str:
    """Return the package of a module, in the spelling that the issue has if it has one."""
    name = package_of(module)
    spellings = (name, f"python-{name}", f"py{name}", f"{name}-python", f"{name}-headless", f"{name}-binary")
    return next((spelling for spelling in spellings if spelling in named), name)


def _error_in(
    passages: Sequence[Passage], read_error: Callable[[str], Signature | None]
) -> tuple[Signature | None, str]:
    """Return the first error that has a stack, or else the first of any kind, with the text that shows it."""
    logs = []
    for passage in passages:
        before, mark, after = passage.text.partition("Traceback (most recent call last)")
        # The script of a session ends at its first error.
        logs.append(before + mark + re.split(f"(?m)^{PROMPT.pattern}", after, maxsplit=1)[0])
    shown = [(error, log) for log in logs if (error := read_error(log))]
    if shown:
        return max(shown, key=lambda found: bool(found[0].frames))
    return next(((error, log) for log in _quoted_errors(passages) if (error := read_error(log))), (None, ""))


def _quoted_errors(passages: Sequence[Passage]) -> Iterator[str]:
    for passage in passages:
        if found := _QUOTED_ERROR.search(passage.text):
            is_prose = passage.language is None and not found[1]
            yield re.split(r"\. | when | after ", found[2])[0] if is_prose else found[2]
        elif passage.language is not None and (found := _OTHER_ERROR.search(passage.text)):
            # Only a traceback shows the reader of logs that a name such as `InvalidVersion` is an exception's.
            yield f'Traceback (most recent call last):\n  File "<stdin>", line 1, in <module>\n{found[1]}'
