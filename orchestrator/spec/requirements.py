"""Parse requirements as people type them, one at a time or in a file."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from orchestrator.model.addresses import redacted
from orchestrator.model.errors import BadInput, at
from orchestrator.spec.pyproject import check_extras
from orchestrator.spec.text import is_pipe, read_text

NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
EDITABLE = re.compile(r"(?:-e|--editable)(?:=|\s+|(?=[./]))")
INCLUDE = re.compile(r"(?P<flag>--requirement|--constraint|-r|-c)[=\s]*(?P<file>.*)")
INDEX_OPTION = re.compile(
    r"""(?<!\S)(?:--no-index|(?P<flag>-[if]|--(?:extra-)?index-url|--find-links)[=\s]*["']?(?P<url>[^\s"']+))"""
)
FENCE = re.compile(r"\s*(?:`{3,}|~{3,})[ \w.+-]*")

PIP = re.compile(r"(?:\S*python[\d.]* -m |\{sys\.executable\} -m |uv )?(?:\S*/)?pip[\d.]*(?: +-\S+)* +")

_VALUED_OPTION = re.compile(
    r"-[a-zA-Z]*[rcifCtp]|--(?:requirement|constraint|(?:extra-)?index(?:-url|-strategy)?|find-links|trusted-host|target"
    r"|prefix|root(?:-user-action)?|(?:no|only)-binary|upgrade-strategy|progress-bar|config-settings?|(?:default-)?timeout"
    r"|retries|cache-dir|proxy|python(?:-version)?|platform|use-\w+|(?:global|install)-option|torch-backend|log|src)"
)
_ALIASES = {"pytorch": "torch"}
_EXTRAS = r"\[[\w.,\s-]*\]"
_NAMED_ADDRESS = re.compile(rf"{NAME}\s*+(?P<extras>{_EXTRAS})?\s*@\s*(?P<address>.+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_SCHEMES = ("http", "https", "git+http", "git+https", "git+ssh", "git+git", "git+file")
_FORMS = "Write it like numpy, numpy==1.26.4, 'numpy<2', git+https://HOST/REPO@REF or ./folder."


@dataclass(frozen=True)
class Requirements:
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Options such as `--pre`, without credentials, and text outside Markdown fences."""
    files: tuple[Path, ...] = field(default=(), compare=False)
    """The files that were read: the file itself, and then those that it includes."""
    options: tuple[tuple[str, Path], ...] = field(default=(), compare=False, repr=False)
    """Each line that names indexes, with the folder of its file."""
    hashes: dict[str, frozenset[str]] = field(default_factory=dict, compare=False)


def package_name(text: str) -> str:
    """Return the name under which an index knows a package."""
    if not re.fullmatch(NAME, text.strip()):
        raise BadInput(
            f"{redacted(text)!r} is not a package name. "
            "A name holds letters and digits, with '-', '_' or '.' between them."
        )
    name = canonicalize_name(text.strip())
    return _ALIASES.get(name, name)


def requirement(text: str, base: Path) -> str:
    """Normalise a requirement to a PEP 508 string, a `git+` URL, or an absolute path with any `[extras]`."""
    typed = text.strip()
    if flag := EDITABLE.match(typed):
        typed = typed[flag.end() :]
    try:
        if local := local_target(typed):
            return _existing(*local, base)
        return remote_requirement(typed)
    except ValueError:
        raise BadInput(f"{redacted(text.strip())!r} is not a requirement. {_FORMS}") from None


def local_target(text: str) -> tuple[str, str] | None:
    """Return the path and `[extras]` of a requirement that names a path. The path need not exist."""
    extras = ""
    if named := _NAMED_ADDRESS.fullmatch(text):
        text, extras = named["address"], named["extras"] or ""
    text = _unquoted(text)
    if trailing := re.search(rf"{_EXTRAS}$", text):
        text, extras = text[: trailing.start()].rstrip(), trailing[0]
    if text.startswith("file:"):
        address = urlsplit(text)
        inside = parse_qs(address.fragment).get("subdirectory", [])
        return "/".join([unquote(address.path), *inside]), extras
    if "://" in text or text.startswith("-"):
        return None
    is_path = text.startswith((".", "~")) or "/" in text.partition(";")[0] or text.endswith(_ARCHIVES)
    return (text, extras) if is_path else None


def remote_requirement(text: str) -> str:
    """Normalise a requirement on an index or a URL. Raise ValueError if it is neither."""
    if not text.replace("\t", " ").replace("\xa0", " ").isprintable():
        raise ValueError(text)
    text = text.replace("\xa0", " ")
    if re.match(r"[a-z+]+://", text):
        text = _with_name(text)
        if text.startswith("git+"):
            _check_address(text)
            return text
    elif not _NAMED_ADDRESS.fullmatch(text):
        head, semicolon, marker = text.partition(";")
        text = re.sub(r"(?<![=<>!~])=(?!=)", "==", head) + semicolon + marker
    parsed = Requirement(text)
    if parsed.url:
        _check_address(parsed.url)
    parsed.name = package_name(parsed.name)
    parsed.specifier = SpecifierSet(re.sub(r"(?<=[=<>])[vV](?=\d)", "", str(parsed.specifier)))
    return str(parsed)


def read_requirements(path: Path) -> Requirements:
    """Read a requirements file and the files that it includes.

    A project's path is tried relative to the working folder, as pip does, and then relative to the file.
    """
    found: dict[str, list[str]] = {"requirements": [], "constraints": [], "ignored": []}
    _collect(path, "requirements", found, seen := dict[tuple[str, str], str]())
    options = tuple(
        (os.path.expandvars(line), Path(file).parent)
        for (file, _), text in seen.items()
        for _, line in logical_lines(text)
        if INDEX_OPTION.match(line)
    )
    return Requirements(
        **{kind: tuple(dict.fromkeys(lines)) for kind, lines in found.items()},
        files=tuple(dict.fromkeys(Path(file) for file, _ in seen)),
        options=options,
        hashes=hashes_in("\n".join(seen.values())),
    )


def install_arguments(command: str) -> list[str] | None:
    """Return what follows `pip install`, each option joined to its value, or None for any other command."""
    if not (found := re.match(rf"{PIP.pattern}install +(.*)", command)):
        return None
    try:
        # Unquoted, `numpy>=2` is a redirection to a shell, but nobody means that.
        words = iter(shlex.split(re.split(r"\s(?:#|\d?>(?!=)|[&|])|;\s(?!\w+_\w+ *[<>=!])", found[1])[0]))
    except ValueError:
        return None
    return [f"{word} {next(words, '')}" if _VALUED_OPTION.fullmatch(word) else word for word in words]


def hashes_in(text: str) -> dict[str, frozenset[str]]:
    """Return the SHA-256 hashes that a requirements file allows for each `name==version`."""
    found: dict[str, frozenset[str]] = {}
    for line in re.sub(r"\\[ \t]*\r?\n", " ", text).split("\n"):
        pin = re.match(rf"\s*({NAME})\s*(?:{_EXTRAS})?\s*===?\s*([\w.+!]+)", line)
        if pin and (hashes := re.findall(r"--hash[=\s]+sha256:([0-9a-f]{64})", line.partition(" #")[0])):
            key = f"{package_name(pin[1])}=={pin[2]}"
            found[key] = found.get(key, frozenset()).union(hashes)
    return found


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, after joining continuations and dropping comments and hashes."""
    start, parts = 1, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(?:^|\s)#.*", "", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := re.sub(r"--hash[=\s]+\w+:\w+", "", "".join(parts)).strip():
                yield start, whole
            start, parts = number + 1, []


def _collect(path: Path, kind: str, found: dict[str, list[str]], seen: dict[tuple[str, str], str]) -> None:
    text = read_text(path)
    if (visit := (os.path.realpath(path), kind)) in seen:
        return
    seen[visit] = text
    lines = list(logical_lines(text))
    fences = sum(bool(FENCE.fullmatch(line)) for _, line in lines)
    paired = fences > 0 and fences % 2 == 0
    outside = paired
    for number, line in lines:
        with at(f"{path}, line {number}"):
            if FENCE.fullmatch(line):
                outside = paired and not outside
            elif outside:
                found["ignored"].append(redacted(line))
            elif include := INCLUDE.fullmatch(line):
                inner = "constraints" if include["flag"] in ("-c", "--constraint") else kind
                _collect(_included(include["file"], path), inner, found, seen)
            elif INDEX_OPTION.match(line):
                continue
            elif re.match(r"--[a-z]|-[if]", line) and not EDITABLE.match(line):
                found["ignored"].append(redacted(line))
            else:
                wanted, *options = re.split(r"\s(?=--[a-z])", line, maxsplit=1)
                found[kind].append(_listed(wanted, path))
                found["ignored"].extend(map(redacted, options))


def _included(name: str, parent: Path) -> Path:
    if "://" in name:
        raise BadInput(f"{redacted(name)} is an address. Download it and include the file.")
    return (Path() if is_pipe(parent) else parent.parent) / _unquoted(name)


def _listed(line: str, file: Path) -> str:
    try:
        return requirement(line, Path.cwd())
    except BadInput:
        if is_pipe(file):
            raise
        return requirement(line, file.parent)


def _unquoted(text: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.+)\1""", text)
    return quoted[2] if quoted else text


def _existing(name: str, extras: str, base: Path) -> str:
    if re.search(r";\s*\(?\w+\s*(?:[<>=!~]|in\b|not\b)", name):
        raise BadInput(f"{name!r} is a path with a marker, which is not supported. Remove the marker.")
    try:
        path = (base / Path(name).expanduser()).resolve(strict=True)
    except (OSError, RuntimeError):
        raise BadInput(f"{name!r} is read as a path, but {base / name} does not exist.") from None
    names = sorted(set(map(canonicalize_name, re.findall(NAME, extras))))
    if not names:
        return str(path)
    check_extras(path, names)
    return f"{path}[{','.join(names)}]"


def _with_name(url: str) -> str:
    """Return `name @ url`, if a wheel's file name or an `egg` fragment gives the name."""
    address, _, fragment = url.partition("#")
    options = fragment.split("&") if fragment else []
    if egg := next((option for option in options if option.startswith("egg=")), None):
        options.remove(egg)
        name, semicolon, marker = egg.removeprefix("egg=").partition(";")
        rest = "#" + "&".join(options) if options else ""
        return f"{name} @ {address}{rest} {semicolon}{marker}".strip()
    if url.startswith("git+"):
        return url
    name, *_ = parse_wheel_filename(unquote(urlsplit(url.split()[0]).path).rpartition("/")[2])
    return f"{name} @ {url}"


def _check_address(url: str) -> None:
    address = urlsplit(url)
    # git and ssh would read a user, host or revision that begins with a dash as an option.
    has_option = re.search(r"(?:://|@)-", unquote(url))
    has_host = address.hostname or address.scheme == "git+file"
    if address.scheme not in _SCHEMES or has_option or not has_host or re.search(r"\s", url):
        raise ValueError(url)
