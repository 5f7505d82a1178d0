"""Remove private details from values, such as local paths and what looks like a secret, before a format sees them."""

import os
import re
import sys
import tempfile
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from orchestrator.model.addresses import passwords_in
from orchestrator.model.finding import Change, Removal
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.secrets import SET_ASIDE, Replacement, Secrets, is_common, replaced
from orchestrator.report.literals import HIDDEN, Literal, hidden_within, literals
from orchestrator.system import folders

T = TypeVar("T")

# A group under `*+` is also atomic, `(?>...)`. Before Python 3.11.5, a plain one can end its match in the wrong place.
_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]{1,15}://)(?P<user>[^\s/]*@|[^\s/:@]+:(?!\d+/)(?>(?!://)[^\s@\"<>])*+@)?"
    r"(?P<rest>[^\s\"'`<>()]*(?<![.,:;]))",
    re.IGNORECASE,
)
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar\.\w+)(\.metadata)?$")

SECRET_VARIABLE = re.compile(
    r"(?!.*_(FILE|PATH|DIR|SOCK|VERSION)$).*"
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|(TOKEN|APIKEY)(?![A-Z])|_PWD$"
    r"|(?<![A-Z])(KEY|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|WEBHOOK)(?![A-Z]))",
    re.IGNORECASE,
)
# Narrower, because ML code is full of `pad_token=` and `key=`.
_SECRET_WORD = re.compile(
    r"(.*[-_.])?(password|passwd|passphrase|secret|apikey|cookie"
    r"|(api|access|secret|private|account)[-_]?key|(api|access|auth|refresh|session|hf|hub|github)[-_]?token)",
    re.IGNORECASE,
)
_NO_SECRET = frozenset({"", "true", "false", "none", "null"})
_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?>(?!-----)[\s\S])*+-----END [A-Z ]*PRIVATE KEY-----|(?:\s+[\w+/=]{16,})+)"
    r"|(?<![\w-])(?:(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
    r"|(?:glpat|nvapi|sk|xox[a-z])-[\w-]{20,}|pypi-Ag[\w-]{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_HEADER = re.compile(
    r"""(?i)(?:\bauthorization["']?\]?\s*[:=]\s*(?:[bf]?["'])?(?>\w+ )?+|\bbearer (?=\S{16}))"""
    r"""([\w.~+/=-]++)(?![{(\["']\w)"""
)
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})(?P<closed>\\?["']\]?)?"""
    r"(?=(?P<sign>: (?:str|bytes) = |[ \t]*(?:[=:?]=|[=:])[ \t]*|, ?| ))"
)
_VALUE = re.compile(
    r"""(?:\(\s{0,80})?(?:[rRbBuUfF]{1,2}(?=["']))?(?P<quote>\"\"\"|'''|\\?["'])"""
    r"""(?P<quoted>(?>(?!(?P=quote))(?:\\.|[^\n\\]))*+)(?P=quote)"""
    r"""|["']?(?P<bare>[^\s"'=]\S{0,4000})"""
)
_CODE = re.compile(r"[a-z_][a-z_.]+[(\[]|\$[({]|\$(?:[A-Z_]+|[a-z_]+)\b|%[s(]|\{[a-z_.A-Z]*[}(\[]|\[secret\b")
_NO_VALUE = re.compile(r"[A-Z]+(_[A-Z]+)+|<.*>|\[.*\]|\{\w*\}|%(\(\w+\))?s|\$\w+|\$[({].*|--?[a-z][a-z-]*")
_WORDS = re.compile(r"(?>[A-Za-z][a-z]*+\d{0,3}+(?![^\W_])|[\W_]|\d{1,4}+(?![^\W_]))*+")
_LOGIN = re.compile(r"""://(?:[^\s/:@"']*:(?!\d+/)((?>(?!://)[^\s@"<>])++(?:@[^\s@/"']+)*)|([\w-]{20,}))@""")
_PARAMETER = re.compile(
    r"""(?i)[?&](?:[\w-]*(?:token|signature|credential|password|secret)|sig|(?:api_?)?key)=([^\s&#"'\\]+)"""
)

ELIDED = "…/"

_LETTER = r"""(?>[^\s/\\"'`:;,()<>\[\]{}|*?&$]|<(?:hash|version|uuid)>)"""
_START = r"(?:(?<![\w/.~<>)\]}*…$-])|(?<=-[IL])|(?<=\\[nt])|(?<=[\s\d]>)|(?<=>>)|(?<=file://))"
_ROOT = rf"(?:{_START}(?:(?:\.\./)+\.\.)?|<(?:path|tmp)>(?=/[^/\n:]{{1,80}}/))/"
_OURS = r"(?:site-packages|dist-packages|firstbad-probe-[\w-]+|envs/[\w<>]+-\d+|resolver(?=/\w+-v\d))"
_PATH = re.compile(
    # A folder's name may have spaces, if quotes or one of our own folders show how far the path goes.
    rf"(?<=[\"'`]){_ROOT}(?>{_LETTER}{{1,255}}+(?: \(?{_LETTER}{{1,80}}+\)?){{0,5}}/)++{_LETTER}*"
    rf"|{_ROOT}(?:{_LETTER}{{1,255}}+(?: {_LETTER}{{1,80}}+){{0,3}}/){{1,30}}?{_OURS}(?>/{_LETTER}*)*+"
    rf"|{_ROOT}{_LETTER}+(?>/{_LETTER}*)*+"
)
_WINDOWS_HOME = re.compile(rf"[A-Za-z]:\\+Users\\+{_LETTER}+")
HOME = re.compile(r"(?:(?:/[^/]+){0,4}?/(?:home\d*|homes|Users)/(?:[a-z]/)?[^/]+|(?:/var)?/root)(?=/|$)")
_SAME_EVERYWHERE = re.compile(
    r"/(?:(?:usr/)?(?:s?bin|lib(?:32|64|exec)?|include|share)|etc|proc|sys|dev(?!/shm/)"
    r"|usr/local/cuda[\d.-]*|opt/rocm[\d.-]*)(?:/|$)"
)
_ROUTE = re.compile(r"/(?:api|v\d+)/|/[^/]*/?$")
_AFTER_A_VERB = re.compile(r"\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|url:) \Z")
_MOUNT = re.compile(r"/(?:mnt|media|scratch|nfs|lustre|gpfs|srv|Volumes)\w*/")
_SHARED = ("/tmp/", "/var/", "/usr/", "/run/", "/dev/")
_ANCHOR = re.compile(
    r".*/(?=(?:site|dist)-packages(?:/|$))|.*/firstbad-probe-[^/]+/|.*/(?=lib(?:64)?/python\d\.\d+t?/)"
)
_FILE = re.compile(
    r".\.(?:py[icx]?|ipynb|so[.\d]*|[choa]|cc|[ch]pp|cuh?|rs|sh|toml|cfg|ini|lock|txt|md|log|jsonl?|ya?ml|xml|html"
    r"|[ct]sv|parquet|arrow|np[yz]|pth?|pkl|bin|safetensors|ckpt|onnx|h5|png|jpe?g|whl|zip|t?gz|tar|sif|sqlite|db|pem)$"
)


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
            for name, settings in lock.build_settings.items():
                variables.update(settings.get("extra-build-variables", {}).get(name, {}).items())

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
            text, [*_starred(self._secrets.find(text)), *lookalikes_in_text(text, self._declared)]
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
            *lookalikes_in_code(text, places, self._declared, language),
            *self._paths.find_in_code(text),
            *(
                Replacement(*match.span(), self._url(match))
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
        if kind is Removal:
            words = {name: self.text(getattr(value, name)) for name in ("name", "release", "path", "advice")}
            return replace(value, **words, diff=self.code(value.diff, "python"))
        if kind in (tuple, frozenset):
            return kind(map(self._copy, value))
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
        commit = dist.commit and digest(dist.commit)
        return replace(dist, name=name, version=version, filename=filename, url=url, build="", commit=commit)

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


def _starred(spans: Iterable[Replacement]) -> Iterator[Replacement]:
    return (span._replace(text=HIDDEN) for span in spans)


def _secrets_among(variables: Iterable[tuple[str, str]], declared: set[str]) -> Secrets:
    found: dict[str, str] = {}
    for number, (name, value) in enumerate(sorted(variables)):
        is_likely = SECRET_VARIABLE.match(name) and len(value) >= (6 if value.isdigit() else 4)
        if name in declared or is_likely:
            found[f"value{number}"] = value
        found |= passwords_in({f"value{number}": value})
    return Secrets(found)


def lookalikes_in_text(text: str, declared: Collection[str]) -> Iterator[Replacement]:
    yield from (Replacement(*found.span(), HIDDEN) for found in _TOKEN.finditer(text))
    yield from (Replacement(*found.span(1), HIDDEN) for found in _HEADER.finditer(text))
    for named, value in _assignments(text, declared):
        if "," not in named["sign"] and not (value["bare"] and _CODE.match(value["bare"])):
            yield _span(value)


def lookalikes_in_code(
    text: str, places: Sequence[Literal], declared: Collection[str], language: str
) -> Iterator[Replacement]:
    """Ask for more proof than in other text, as code that loses a harmless literal no longer does what it did."""
    yield from (Replacement(*found.span(), HIDDEN) for found in _TOKEN.finditer(text))
    for pattern in (_HEADER, _LOGIN, _PARAMETER):
        for found in pattern.finditer(text):
            value = found[found.lastindex or 0]
            if not _NO_VALUE.fullmatch(value) and (pattern is _LOGIN or _is_random(value)):
                yield Replacement(*found.span(found.lastindex or 0), HIDDEN)
    starts = [place.start for place in places]
    for named, value in _assignments(text, declared):
        span = _span(value)
        number = bisect_right(starts, span.start) - 1
        place = places[number] if number >= 0 else None
        if not place or span.start >= place.end or place.kind == "number":
            continue
        is_own_literal = span.start == place.start and value["bare"] is None
        if value["bare"]:
            # A quote before it closes the name, as in `"key="+key`.
            if value.start() != span.start or _CODE.match(value["bare"]):
                continue
            span = span._replace(end=min(span.end, place.end))
        literal = text[span.start : span.end]
        is_certain = named["name"] in declared or _SECRET_WORD.fullmatch(named["name"].lstrip("-"))
        if "," in named["sign"]:
            is_set = is_own_literal and (named["name"].isupper() or named["name"].startswith("--"))
        else:
            is_set = is_own_literal or "=" in named["sign"] or (language != "python" and named["sign"] == " ")
        if not _NO_VALUE.fullmatch(literal) and ((is_certain and is_set) or _is_random(literal)):
            yield span


def _assignments(text: str, declared: Collection[str]) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    for named in _NAMED.finditer(text):
        if _names_secret(named, declared):
            value = _VALUE.match(text, named.end("sign"))
            if value and value[0].strip("\"',;:()[]{}").lower() not in _NO_SECRET:
                yield named, value


def _names_secret(named: re.Match[str], declared: Collection[str]) -> bool:
    name, sign = named["name"], named["sign"]
    if (sign == " " and not name.startswith("--")) or ("," in sign and not named["closed"]):
        return False
    word = name.lstrip("-")
    if name in declared or word.lower() == "token" or _SECRET_WORD.fullmatch(word):
        return True
    # `PASS: test_x` is a test harness speaking.
    is_variable = name.isupper() and (name != "PASS" or "=" in sign)
    return is_variable and bool(SECRET_VARIABLE.match(name))


def _span(value: re.Match[str]) -> Replacement:
    if value["bare"] is None:
        return Replacement(*value.span("quoted"), HIDDEN)
    start = value.start("bare")
    return Replacement(start, start + len(value["bare"].rstrip("\"'`,;)]}") or value["bare"]), HIDDEN)


def _is_random(value: str) -> bool:
    return not is_common(value) and not _WORDS.fullmatch(value)


class LocalPaths:
    """The paths in a text that say where things lie on somebody's machine.

    A report may be made far from the run, so a path is private unless it is known to be the same everywhere.
    """

    def __init__(self, known: Iterable[str], errors: Iterable[str]) -> None:
        """`known` are folders that the runs had, and `errors` are their failures as they were printed."""
        self._home = str(Path.home()).rstrip("/")
        own = Path.cwd(), Path.home(), folders.cache_folder(), tempfile.gettempdir(), sys.prefix
        places = {str(place).rstrip("/") for place in (*own, *known)}
        deep = {spelt for place in places if place.count("/") > 1 for spelt in (place, quote(place))}
        starts = "|".join(map(re.escape, sorted(deep, key=len, reverse=True))) or "(?!)"
        self._known = re.compile(rf"{_START}(?:{starts})(?![\w-])(?:/{_LETTER}*)*")
        # A signature keeps the last part of a path, which may be the name of a user or of a project.
        self._folder_names = {
            error[span.start : span.end].rstrip("/").rpartition("/")[2]
            for error in errors
            for span in self._whole_paths(error)
            if "/" in error[span.start : span.end]
        }

    def find(self, text: str) -> Iterator[Replacement]:
        """Yield each private path, with what may be said of it."""
        yield from self._whole_paths(text)
        for found in re.finditer(rf"<(?:path|tmp)>/({_LETTER}+)", text) if ">/" in text else ():
            if found[1] in self._folder_names and not _FILE.search(found[1]):
                yield Replacement(*found.span(1), _tag(found[1]))

    def find_in_code(self, text: str) -> Iterator[Replacement]:
        """Yield only the paths that are surely private, as any other may be a route or a name that the code needs."""
        for span in self._whole_paths(text):
            path = text[span.start : span.end]
            top = "/".join(path.split("/")[:3])
            is_here = path[0] == "/" and not path.startswith(_SHARED) and os.path.isdir(top)  # noqa: PTH112 (Path raises if unreadable)
            if is_here or any(kind.match(path) for kind in (self._known, HOME, _WINDOWS_HOME, _MOUNT)):
                yield span

    def _whole_paths(self, text: str) -> Iterator[Replacement]:
        if "\\" in text:
            yield from (Replacement(*found.span(), "~") for found in _WINDOWS_HOME.finditer(text))
        if "/" not in text:
            return
        for found in self._known.finditer(text):
            yield self._span(found)
        for found in _PATH.finditer(text):
            path, start = found[0], found.start()
            is_public = _ROUTE.match(path) or _SAME_EVERYWHERE.match(path) or path.startswith("/<")
            if (
                HOME.match(path)
                or _ANCHOR.match(path)
                or not (is_public or _AFTER_A_VERB.search(text, max(start - 9, 0), start))
            ):
                yield self._span(found)

    def _span(self, found: re.Match[str]) -> Replacement:
        path = found[0] if found[0].endswith("..") else found[0].rstrip(".")
        return Replacement(found.start(), found.start() + len(path), self._what_is_left(path))

    def _what_is_left(self, path: str) -> str:
        if anchor := _ANCHOR.match(path):
            return ELIDED + path[anchor.end() :]
        folder, _, name = path.rstrip("/").rpartition("/")
        if self._is_home(path.rstrip("/")):
            return "~"
        if not _FILE.search(name):
            return ELIDED + _tag(path)
        return f"~/{name}" if self._is_home(folder) else ELIDED + name

    def _is_home(self, path: str) -> bool:
        return path == self._home or bool(HOME.fullmatch(path))


def _tag(path: str) -> str:
    """Return a name that tells a path from others, so that two failures or two cells do not become one."""
    return f"path-{digest(path)[:4]}"
