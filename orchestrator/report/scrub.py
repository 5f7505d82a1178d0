"""Remove private details from values, before any report format sees them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from orchestrator.model.addresses import passwords_in
from orchestrator.model.finding import Change
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.secrets import SET_ASIDE, Secrets, Span, replaced
from orchestrator.report import lookalikes
from orchestrator.report.literals import HIDDEN, hidden_within, literals
from orchestrator.report.local_paths import ELIDED, HOME, LocalPaths
from orchestrator.report.lookalikes import SECRET_VARIABLE

T = TypeVar("T")

_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]{1,15}://)(?P<user>[^\s/]*@|[^\s/:@]+:(?!\d+/)(?:(?!://)[^\s@\"<>])*+@)?"
    r"(?P<rest>[^\s\"'`<>()]*(?<![.,:;]))",
    re.IGNORECASE,
)
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar\.\w+)(\.metadata)?$")


class Scrubber:
    """A scrubber learns which secrets, folders and download addresses to hide from this process and the probes."""

    def __init__(self, probes: Iterable[Probe]) -> None:
        variables: set[tuple[str, str]] = set(os.environ.items())
        declared: set[str] = set()
        locks: dict[int, Lock] = {}
        folders: set[str] = set()
        errors: set[str] = set()
        for probe in probes:
            if probe.launch:
                variables.update(probe.launch.variables.items())
                declared.update(probe.launch.secrets)
                folders.update(probe.launch.data.values())
            if probe.lock:
                locks[id(probe.lock)] = probe.lock
            if probe.signature and ">/" in "".join((probe.signature.text, *probe.signature.tests)):
                errors.add(probe.signature.printed)
        urls = {dist.url for lock in locks.values() for dist in lock.distributions}
        for lock in locks.values():
            for build in lock.builds.values():
                variables.update(build.env.items())
                urls.add(build.source or "")

        self._declared = declared
        self._secrets = _secrets_among(variables, declared)
        # In code, a word that some variable happens to hold is more likely needed than secret.
        self._secrets_in_code = Secrets(
            self._secrets.distinct.values | {name: os.environ.get(name, "") for name in declared}
        )
        self._paths = LocalPaths(folders, errors)
        self._downloads = {_bare(match["rest"]) for url in urls if (match := _URL.match(url))}
        self._short_text = cache(self.text)
        self._distribution = cache(self._without_address)
        # The original is kept beside its copy so that its id cannot be given to another object.
        self._done: dict[int, tuple[object, Any]] = {}

    def text(self, text: str) -> str:
        text = _visible(text)
        text = replaced(
            text, [*_starred(self._secrets.find(text)), *lookalikes.in_text(text, self._declared)]
        )
        return self.places(text)

    def places(self, text: str) -> str:
        """Hide only local paths, and what is private in addresses."""
        parts, done = [], 0
        for match in _URL.finditer(text) if "://" in text else ():
            parts += [self._without_paths(text[done : match.start()]), self._url(match)]
            done = match.end()
        return "".join([*parts, self._without_paths(text[done:])])

    def code(self, text: str, language: str) -> str:
        """Scrub a file that is shown for pasting. Only its literals change, and only if they are surely private."""
        text = _visible(text)
        places = literals(text, language)
        spans = [
            *_starred(self._secrets_in_code.find(text)),
            *lookalikes.in_code(text, places, self._declared, language),
            *self._paths.find_in_code(text),
            *(
                Span(*match.span(), self._url(match))
                for match in _URL.finditer(text)
                if _bare(match["rest"]) in self._downloads
            ),
        ]
        # A bytes literal can hold only ASCII.
        spans = [span._replace(text=span.text.replace(ELIDED, f"{HIDDEN}/")) for span in spans]
        return hidden_within(text, places, spans)

    def launch(self, launch: Launch) -> Launch:
        """Scrub each word of a launch by itself, so that the command can be quoted afterwards."""
        return replace(
            launch,
            command=tuple(self._word(*pair) for pair in pairwise(("", *launch.command))),
            variables={name: self._variable(name, value) for name, value in launch.variables.items()},
        )

    def _word(self, before: str, word: str) -> str:
        if re.fullmatch(r"-[a-z]*c", before):
            return self.code(
                word, "python" if re.search(r"\bimport \w", word) and " -c " not in word else "sh"
            )
        if before.startswith("--") and "=" not in before and not word.startswith("-"):
            option, _, value = self.text(f"{before} {word}").partition(" ")
            return value if option == before else self.text(word)
        return self.text(word)

    def _variable(self, name: str, value: str) -> str:
        return value if SET_ASIDE.fullmatch(value) else self._named(name, value)

    def value(self, value: T) -> T:
        """Return a copy of a model value in which every string is scrubbed, at any depth."""
        clean: T = self._copy(value)
        return clean

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return self._short_text(value)
        if kind is Distribution:
            return self._distribution(value)
        if kind is Launch:
            return None
        if kind is Change:
            return replace(value, path=self.text(value.path), diff=self.code(value.diff, "python"))
        if kind is tuple:
            return tuple(map(self._copy, value))
        if kind is dict:
            return {self._copy(name): self._named(name, item) for name, item in value.items()}
        if not is_dataclass(kind):
            return value
        if id(value) not in self._done:
            parts = {field.name: self._copy(getattr(value, field.name)) for field in fields(kind)}
            # A `kind` is one of our own words, which a secret may happen to equal.
            parts |= {"kind": value.kind} if isinstance(parts.get("kind"), str) else {}
            self._done[id(value)] = value, kind(**parts)
        return self._done[id(value)][1]

    def _named(self, name: str, item: object) -> Any:
        if name.isupper() and isinstance(item, str | tuple) and SECRET_VARIABLE.match(name):
            return HIDDEN if isinstance(item, str) else (HIDDEN,)
        return self._copy(item)

    def _without_address(self, dist: Distribution) -> Distribution:
        # A hash of the address still tells two files apart where the index gives no hash.
        name, version, filename = map(self._short_text, (dist.name, dist.version, dist.filename))
        url = (SNAPSHOT if dist.url.startswith(SNAPSHOT) else "") + digest(dist.url)
        return replace(dist, name=name, version=version, filename=filename, url=url, build="")

    def _without_paths(self, text: str) -> str:
        return replaced(text, self._paths.find(text))

    def _url(self, match: re.Match[str]) -> str:
        scheme, rest = match["scheme"], match["rest"]
        path, question, _ = rest.partition("?")
        file = path.partition("#")[0]
        if _ARCHIVE.search(file):
            return f"{ELIDED}{file.rpartition('/')[2]}"
        if _bare(rest) in self._downloads:
            address, at, revision = file.partition("@")
            return f"{ELIDED}{address.rstrip('/').rpartition('/')[2]}{at}{revision}"
        if scheme.lower().endswith("file://") or path.startswith("/"):
            folder, at, revision = path.partition("@") if scheme.startswith("git+") else (path, "", "")
            path = self._without_paths(re.sub("^/+", "/", folder)) + at + revision
        elif not scheme.lower().endswith(("http://", "https://")) and (home := HOME.search(path)):
            path = f"{path.partition('/')[0]}/~{path[home.end() :]}"
        return f"{scheme}{path}{f'?{HIDDEN}' if question else ''}"


def _bare(address: str) -> str:
    """Strip the revision, query and fragment, in which two mentions of one download can differ."""
    return re.split(r"[@?#]", address)[0].removesuffix("/").removesuffix(".git")


def _visible(text: str) -> str:
    return _INVISIBLE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def _starred(spans: Iterable[Span]) -> Iterator[Span]:
    return (span._replace(text=HIDDEN) for span in spans)


def _secrets_among(variables: Iterable[tuple[str, str]], declared: set[str]) -> Secrets:
    found: dict[str, str] = {}
    for number, (name, value) in enumerate(sorted(variables)):
        is_likely = SECRET_VARIABLE.match(name) and len(value) >= (6 if value.isdigit() else 4)
        if name in declared or is_likely:
            found[f"value{number}"] = value
        found |= passwords_in({f"value{number}": value})
    return Secrets(found)
