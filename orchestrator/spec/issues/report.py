"""What an issue gives to work with, and what it lacks."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from packaging.utils import canonicalize_name

from orchestrator.model.signature import Signature
from orchestrator.spec.issues.claims import FEW, Versions, installed_by, listed_claims, settle, stated_claims
from orchestrator.spec.issues.passages import PROMPT, Passage, passages_of
from orchestrator.spec.issues.script import Script, script_of
from orchestrator.spec.scaffold import installed_modules, package_of, scaffold
from orchestrator.spec.well_known import WELL_KNOWN

MAX_BYTES = 500_000
"""Several times what GitHub allows in an issue."""

_MOST_READINGS = 4
_QUOTED_ERROR = re.compile(
    r"""([`"]?)(?:\b[a-z_][\w.]{0,80}\.)?\b((?:[A-Z]\w{0,60})?(?:Error|Exception): .+)"""
)
_NAMED_ERROR = re.compile(r"\b(?:raises|throws|(?:fails|crashes) with) (?:an? )?`?([A-Z]\w{1,60}Error)\b")
_INSTALLED = re.compile(r"-packages[/\\]+([A-Za-z]\w*)")
_BEFORE_VERSION = re.compile(r"\b([A-Za-z]\w{0,40})`?(?:==| [Vv]ersion:? | v?)`?\d+\.\d")
_OTHER_ERROR = re.compile(r"(?m)^ *((?:[a-z_]\w*\.)+(?:[A-Z]\w*|error): \S.*)")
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
    guessed: str | None = None
    """An import that counts as a package only if an index has the version that is said to fail."""
    other_versions: tuple[Versions, ...] = ()
    """What else the text may mean, likeliest first."""
    needs_pytest: bool = False

    @property
    def missing(self) -> list[str]:
        needed = {*self.packages, *map(package_of, self.unknown)}
        # Code that imports no package can only be about Python.
        subjects = (needed or {"python"}) if self.code else self.failed.keys() - {"python"}
        found = {
            "code": self.code,
            "error": self.error,
            # With an error to go by, the versions that fail can be taken to be today's.
            "versions": subjects & {*self.failed, *(self.worked if self.error and self.code else ())},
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

    def readings(self) -> list["Report"]:
        """Return itself, and then itself with each other meaning of its versions."""
        others = (replace(self, failed=other.failed, worked=other.worked) for other in self.other_versions)
        return [self, *others]

    def as_case(self, *, pinned: bool) -> str:
        """Return the text of a case. Unless it is `pinned`, the versions are left to the two sides."""
        pins = self.failed if pinned else {}
        lines = [
            name + extras + (f"=={pins[name]}" if name in pins else "")
            for name, extras in self.packages.items()
        ]
        return scaffold(
            self.log, self.error, code=self.code, needs=lines, unknown=self.unknown, is_test=self.needs_pytest
        )


def read_report(
    text: str, read_error: Callable[[str], Signature | None], given: Sequence[str] = ()
) -> Report:
    """Read an issue. `given` names packages that the user vouches for, and so accounts for unknown imports."""
    passages = list(passages_of(text))
    text = "\n".join(passage.text for passage in passages)
    on_paths = _INSTALLED.findall(text)
    vouched = (name.lower().replace("-", "_") for name in (*given, *_BEFORE_VERSION.findall(text)))
    script = script_of(passages, {*on_paths, *vouched})
    error, log = _error_in(passages, read_error)
    stack = [package_of(module) for module in reversed(installed_modules(log, error))]

    claims, installed = list(listed_claims(passages)), dict(installed_by(passages))
    named = {*installed, *given, *stack, *map(package_of, on_paths), *(claim.name for claim in claims)}
    imported = {module: _provider(module, named) for module in script.modules}
    claims += stated_claims(passages, _words(script, imported, {*named, *_used_in(log)}))
    sure = {*WELL_KNOWN, *named, *(claim.name for claim in claims)} - {"python"}
    unknown = [
        module for module, name in imported.items() if name not in sure and module not in script.optional
    ]
    likely = [name for module, name in imported.items() if name in sure or module in unknown]
    suspects = dict.fromkeys(name for name in (*stack, *likely) if name in likely or not imported)
    # A number with no name is about the tracker's own project, which is seldom the best known of the imports.
    meanings = list(islice(settle(claims, sorted(suspects, key=WELL_KNOWN.__contains__)), 50))
    first, *readings = (found for at, found in enumerate(meanings) if found not in meanings[:at])
    failed, worked, guessed = first.failed, first.worked, None
    if len(unknown) == 1 and imported[unknown[0]] in failed and f"{unknown[0]}.py" not in text and not given:
        sure.add(guessed := imported[unknown.pop()])

    # A name after `pip install` or on the stack needs more to show that it is the index's package.
    others = [*stack, *installed, *(worked if len(worked) <= FEW else ())]
    is_used = {*failed, *worked, *WELL_KNOWN.intersection(installed if script.code else stack)}.__contains__
    needed = [*imported.values(), *given, *filter(is_used, others)]
    # The reporter often names just the dependency that broke the package which the script imports.
    needed += failed if failed.keys().isdisjoint(needed) and len(failed) <= FEW else ()
    return Report(
        # A header of the reporter's could ask for the user's secrets and files.
        _HEADER.sub("", script.code).lstrip("\n"),
        error,
        log,
        failed,
        worked,
        {name: installed.get(name, "") for name in needed if name in sure},
        () if given else tuple(unknown),
        guessed,
        tuple(readings[:_MOST_READINGS]),
        script.needs_pytest,
    )


def _words(script: Script, imported: Mapping[str, str], named: Collection[str]) -> dict[str, str]:
    """Return the package for each word that may stand for one, as "Jinja" does for jinja2."""
    short = {re.sub(r"^python-|\d$|-core$", "", name): name for name in imported.values()}
    aliases = {alias: imported[module] for alias, module in script.aliases if module in imported}
    words = short | {name: name for name in (*named, *imported.values())} | aliases | {**imported}
    return {canonicalize_name(word): name for word, name in words.items()}


def _used_in(log: str) -> set[str]:
    """Return the packages of the modules that a traceback's lines import from or call."""
    found = re.findall(r"(?m)^ *from (\w+)[\w.]* import |(?<![\w.])([a-z]+_\w+)\.\w+\(", log)
    modules = {imported or called for imported, called in found}
    return set(map(package_of, modules - sys.stdlib_module_names))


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
    """Yield a log for each error that has no traceback. Those in a sentence come late, as their end is a guess."""
    blocks = [passage.text for passage in passages if passage.language is not None]
    prose = "\n".join(passage.text for passage in passages if passage.language is None)
    for block in blocks:
        if found := _QUOTED_ERROR.search(block):
            yield found[2].partition(found[1])[0] if found[1] else found[2]
        elif found := _OTHER_ERROR.search(block):
            yield _raised(found[1])
        elif re.search(r"(?m)^E +assert ", block):
            yield _raised("AssertionError")
    for quote, rest in sorted(_QUOTED_ERROR.findall(prose), key=lambda found: not found[0]):
        # A bracket that was opened before the error is no part of it.
        rest = rest.partition(")")[0] if "(" not in rest.partition(")")[0] else rest
        yield rest.partition(quote)[0] if quote else re.split(r"\. |`| (?:when|after|with|since) ", rest)[0]
    yield from map(_raised, _NAMED_ERROR.findall(prose))


def _raised(error: str) -> str:
    """Return a traceback, as only that shows the reader of logs that `InvalidVersion` names an exception."""
    return f'Traceback (most recent call last):\n  File "<stdin>", line 1\n{error}'
