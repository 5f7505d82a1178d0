"""Remove private details from values, before any report format sees them."""

import os
import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT

T = TypeVar("T")

HIDDEN = "***"
ELIDED = "…/"

_SECRET_VARIABLE = re.compile(
    r"(?!.*_(FILE|PATH|DIR|SOCK|VERSION)$).*"
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|(TOKEN|APIKEY)(?![A-Z])|_PWD$"
    r"|(?<![A-Z])(KEY|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|WEBHOOK)(?![A-Z]))",
    re.IGNORECASE,
)
# Narrower, because ML code is full of `pad_token=` and `key=`.
_SECRET_WORD = re.compile(
    r"token|(.*[-_.])?(password|passwd|passphrase|secret|apikey|cookie"
    r"|(api|access|secret|private|account)[-_]?key|(api|access|auth|refresh|session|hf|hub|github)[-_]?token)",
    re.IGNORECASE,
)
_NO_SECRET = frozenset({"", "true", "false", "none", "null"})

_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|(?<![\w-])(?:(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
    r"|(?:glpat|nvapi|sk|xox[a-z])-[\w-]{20,}|pypi-Ag[\w-]{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_HEADER = re.compile(r"""(?i)(\bauthorization["']?\s*[:=]\s*["']?(?:\w+ )?|\bbearer (?=\S{16}))[\w.~+/=-]+""")
_NAMED = re.compile(r"""(?<![\w.-])(?P<name>[\w.-]{3,80})(?:["']\]?)?(?P<sign>[ \t]*[=:][ \t]*| )""")
_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|["']?[^\s"'=]\S*""")
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]{1,15}://)(?P<user>[^\s/]*@|[^\s/:@]+:(?!\d+/)[^\s@\"<>]*@)?"
    r"(?P<rest>[^\s\"'`<>()]*(?<![.,:;]))",
    re.IGNORECASE,
)
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar\.\w+)(\.metadata)?$")
_NAME = r"[^\s/\\\"':;,()<>]+"
_HOME = re.compile(
    rf"(?:/[\w.-]+){{0,4}}?/(?:home\d*|homes|[Uu]sers)/(?:[a-z]/)?{_NAME}"
    r"|(?:(?<![\w.~-])|(?<=-[IL]))(?:/var)?/root(?![\w.-])"
    rf"|[A-Za-z]:\\+Users\\+{_NAME}"
)


class Scrubber:
    """A scrubber learns which secrets, home folders and download addresses to hide from this process and the probes."""

    def __init__(self, probes: Iterable[Probe]) -> None:
        variables: set[tuple[str, str]] = set(os.environ.items())
        declared: set[str] = set()
        locks: dict[int, Lock] = {}
        for probe in probes:
            if probe.launch:
                variables.update(probe.launch.variables.items())
                declared.update(probe.launch.secrets)
            if probe.lock:
                locks[id(probe.lock)] = probe.lock
        urls = {dist.url for lock in locks.values() for dist in lock.distributions}
        for lock in locks.values():
            for build in lock.builds.values():
                variables.update(build.env.items())
                urls.add(build.source or "")

        self._declared = declared
        self._secrets = _any_of(_secret_values(variables, declared))
        homes = {str(Path.home()), *(value for name, value in variables if name == "HOME")}
        deep = [home.rstrip("/") for home in homes if home.strip("/").count("/")]
        self._homes = re.compile(
            "|".join([*(rf"{re.escape(home)}(?![\w-])" for home in deep), _HOME.pattern])
        )
        self._downloads = {_bare(match["rest"]) for url in urls if (match := _URL.match(url))}
        self._short_text = cache(self.text)
        self._distribution = cache(self._without_address)
        # The original is kept beside its copy so that its id cannot be given to another object.
        self._done: dict[int, tuple[object, Any]] = {}

    def text(self, text: str) -> str:
        text = _INVISIBLE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
        if self._secrets:
            text = self._secrets.sub(HIDDEN, text)
        text = self._assignments(_HEADER.sub(rf"\1{HIDDEN}", _TOKEN.sub(HIDDEN, text)))
        parts, done = [], 0
        for match in _URL.finditer(text) if "://" in text else ():
            parts += [self._homes.sub("~", text[done : match.start()]), self._url(match)]
            done = match.end()
        return "".join([*parts, self._homes.sub("~", text[done:])])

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
        if kind is tuple:
            return tuple(map(self._copy, value))
        if kind is dict:
            return {self._copy(name): self._named(name, item) for name, item in value.items()}
        if not is_dataclass(kind):
            return value
        if id(value) not in self._done:
            parts = {field.name: self._copy(getattr(value, field.name)) for field in fields(kind)}
            self._done[id(value)] = value, kind(**parts)
        return self._done[id(value)][1]

    def _named(self, name: str, item: object) -> Any:
        if name.isupper() and isinstance(item, str | tuple) and _SECRET_VARIABLE.match(name):
            return HIDDEN if isinstance(item, str) else (HIDDEN,)
        return self._copy(item)

    def _without_address(self, dist: Distribution) -> Distribution:
        # A hash of the address still tells two files apart where the index gives no hash.
        name, version, filename = map(self._short_text, (dist.name, dist.version, dist.filename))
        url = (SNAPSHOT if dist.url.startswith(SNAPSHOT) else "") + digest(dist.url)
        return replace(dist, name=name, version=version, filename=filename, url=url, build="")

    def _assignments(self, text: str) -> str:
        parts, done = [], 0
        for match in _NAMED.finditer(text):
            if match.start() < done or not self._names_secret(match["name"], match["sign"]):
                continue
            value = _VALUE.match(text, match.end())
            if value and value[0].strip("\"',;:()[]{}").lower() not in _NO_SECRET:
                parts += [text[done : match.end()], HIDDEN]
                done = value.end()
        return "".join([*parts, text[done:]])

    def _names_secret(self, name: str, sign: str) -> bool:
        if sign == " ":
            return name.startswith("--") and bool(_SECRET_WORD.fullmatch(name[2:]))
        if name in self._declared or _SECRET_WORD.fullmatch(name.lstrip("-")):
            return True
        # `PASS: test_x` is a test harness speaking.
        is_variable = name.isupper() and (name != "PASS" or "=" in sign)
        return is_variable and bool(_SECRET_VARIABLE.match(name))

    def _url(self, match: re.Match[str]) -> str:
        scheme, rest = match["scheme"], match["rest"]
        path, question, _ = rest.partition("?")
        file = path.partition("#")[0]
        if _ARCHIVE.search(file):
            return f"{ELIDED}{file.rpartition('/')[2]}"
        if _bare(rest) in self._downloads:
            address, at, revision = file.partition("@")
            return f"{ELIDED}{address.rstrip('/').rpartition('/')[2]}{at}{revision}"
        if not scheme.lower().endswith(("http://", "https://")):
            path = self._homes.sub("~", path)
        return f"{scheme}{path}{f'?{HIDDEN}' if question else ''}"


def _bare(address: str) -> str:
    """Strip the revision, query and fragment, in which two mentions of one download can differ."""
    return re.split(r"[@?#]", address)[0].removesuffix("/").removesuffix(".git")


def _secret_values(variables: Iterable[tuple[str, str]], declared: set[str]) -> set[str]:
    found: set[str] = set()
    for name, value in variables:
        if name in declared or _SECRET_VARIABLE.match(name):
            found.update([value.strip(), *(line.strip() for line in value.splitlines() if len(line) > 15)])
        for match in _URL.finditer(value):
            if password := (match["user"] or "").removesuffix("@").partition(":")[2]:
                found.update([password, unquote(password)])
    worth_hiding = {
        value
        for value in found
        if len(value) >= (6 if value.isdigit() else 4) and value.lower() not in _NO_SECRET
    }
    return worth_hiding | {quote(value, safe="", errors="replace") for value in worth_hiding}


def _any_of(secrets: set[str]) -> re.Pattern[str] | None:
    """Match any of these secrets. A short one must be a whole word, or it would match parts of names and ids."""
    patterns = [
        re.escape(value) if len(value) >= 8 else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
        for value in sorted(secrets, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns)) if patterns else None
