"""Run uv, and decide whether a failure is the packages' fault or the infrastructure's."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli_w
from uv import find_uv_bin

from orchestrator.model.addresses import public, without_credentials
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.recipe import FLAT, Indexes
from orchestrator.model.secrets import Secrets
from orchestrator.model.versions import satisfies
from orchestrator.system import folders, inherit, process
from orchestrator.system.python_libraries import with_libraries
from orchestrator.system.watch import Watch

LIMIT = 3600.0
FIRST_BACKEND = datetime(2019, 2, 7, tzinfo=UTC)
"""By then setuptools 40.8 was out, which uv asks for to build a bare setup.py."""
_PASSED = (
    *("HOME", "TMPDIR", "NETRC", "SSH_AUTH_SOCK", "GIT_SSH*", "GIT_CONFIG*", "XDG_*"),
    *("MAX_JOBS", "UV_HTTP_*"),
    *(
        "UV_NATIVE_TLS",
        "UV_SYSTEM_CERTS",
        "UV_TLS_CA_STORE",
        "UV_INSECURE_HOST",
        "UV_KEYRING_PROVIDER",
        "UV_CREDENTIALS_DIR",
    ),
)
# uv exits with 1 and says "No solution found" for several of these, just as for a real conflict.
_INFRASTRUCTURE_ERROR = re.compile(
    r"\b(401 Unauthorized|403 Forbidden|429 Too Many)|HTTP status (client|server) error|network was disabled"
    r"|Failed to fetch|error sending request|error decoding response|Request failed after|Hash mismatch"
    r"|Git operation failed|Failed to extract archive|No space left on device|Disk quota exceeded"
    r"|Temporary failure in name resolution|Connection (refused|reset)|timed out|Cannot allocate memory"
    r"|Killed signal terminated program|Too many open files"
)
_PACKAGE_ERROR = re.compile(
    r"No solution found|build backend returned an error|Failed to (download and )?build|is invalid"
    r"|does not appear to be a Python project|metadata (name|version)|requires Python|incompatible with"
    r"|Failed to parse metadata"
)


@cache
def binary() -> str:
    return find_uv_bin()


def within(terms: str) -> str | None:
    """Return a uv that a `required-version` allows: ours, or else one of the user's."""
    terms = re.sub(r"^(?=\d)", "==", terms.strip())
    programs = filter(None, [binary(), *(shutil.which("uv", path=folder) for folder in os.get_exec_path())])
    return next((program for program in programs if satisfies(_version(program), terms)), None)


@cache
def _version(program: str) -> str:
    return "".join(re.findall(r"^uv (\S+)", process.ask(program, "--version") or ""))


def run(
    arguments: Sequence[str],
    *,
    folder: Path,
    cache: Path,
    watch: Watch,
    indexes: Indexes | None = None,
    builds: Mapping[str, object] | None = None,
    variables: Mapping[str, str] | None = None,
    limit: float = LIMIT,
) -> str:
    """Run uv and return its output. Raise Uninstallable if the packages are at fault, and Trouble otherwise.

    `builds` are a project's settings for source builds. They count only along with `indexes`.
    """
    settings = environment(folder, cache, indexes, builds, variables)
    for python in (
        Path(word.removeprefix("--python=")) for word in arguments if word.startswith("--python=")
    ):
        settings = with_libraries(settings, python / "bin" / "python" if python.is_dir() else python)
    code, printed = process.capture(
        [binary(), *arguments], folder=folder, variables=settings, watch=watch, limit=limit
    )
    printed = public(printed)
    if code:
        raise failure(re.sub(r"(?m)^DEBUG .*\n", "", printed), settings)
    return printed


def environment(
    folder: Path,
    cache: Path,
    indexes: Indexes | None,
    builds: Mapping[str, object] | None,
    variables: Mapping[str, str] | None,
) -> dict[str, str]:
    """Return the variables of uv and of the builds that it starts. Its settings are written into `folder`."""
    return {
        **inherit.inherited(*inherit.NETWORK, *inherit.TOOLS, *inherit.IDENTITY, *_PASSED),
        "PATH": inherit.search_path(),
        **(variables or {}),
        **(index_variables(indexes, folder, builds) if indexes else {}),
        "UV_CACHE_DIR": str(cache),
        "UV_NO_CONFIG": "1",
        "UV_NO_PROGRESS": "1",
        "UV_NO_WRAP": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "GIT_TERMINAL_PROMPT": "0",
        "NO_COLOR": "1",
    }


def as_of(day: datetime) -> list[str]:
    """Return the options that keep out later releases, but for the oldest setuptools that uv will build with."""
    early = [f"--exclude-newer-package=setuptools={FIRST_BACKEND.isoformat()}"] if day < FIRST_BACKEND else []
    return [f"--exclude-newer={day.isoformat()}", *early]


def index_variables(
    indexes: Indexes, folder: Path, builds: Mapping[str, object] | None = None
) -> dict[str, str]:
    """Write uv's index and build settings into a scratch folder, and return the variables that point uv at them.

    Logins go only into variables, because other users can read an argument, and a file may be left behind.
    """
    found = {"UV_INDEX_STRATEGY": "unsafe-best-match" if indexes.merge else "first-index"}
    tables = []
    for number, url in enumerate(indexes.known):
        table: dict[str, object] = {
            "name": f"index{number}",
            "url": without_credentials(url).removesuffix(FLAT),
        }
        table |= {"format": "flat"} if url.endswith(FLAT) else {}
        if url in indexes.cut_off.indexes:
            table["exclude-newer"] = _limit(indexes.cut_off.indexes[url])
        table |= {"default": url == indexes.urls[-1], "explicit": url not in indexes.urls}
        # uv would trust an answer for as long as the index lets it. Only the public index never replaces a file.
        files = "max-age=365000000, immutable" if url in indexes.public else "no-cache"
        table["cache-control"] = {"api": "no-cache", "files": files}
        if codes := indexes.ignored.get(url):
            table["ignore-error-codes"] = codes
        tables.append(table)
        login = urlsplit(url)
        for part, text in (("USERNAME", login.username), ("PASSWORD", login.password)):
            if text:
                found[f"UV_INDEX_INDEX{number}_{part}"] = unquote(text)
    contents: dict[str, object] = {**(builds or {}), "index": tables}
    if indexes.insecure:
        found["UV_INSECURE_HOST"] = " ".join(indexes.insecure)
    if indexes.client_cert:
        found["SSL_CLIENT_CERT"] = indexes.client_cert
    if cut_off := indexes.cut_off:
        # The tools that a build installs are held to it too.
        contents["exclude-newer"] = _limit(cut_off.moment)
        contents["exclude-newer-package"] = {
            name: _limit(moment) for name, moment in cut_off.packages.items()
        }
    folders.replace_file(settings := folder / "settings" / "uv.toml", tomli_w.dumps(contents).encode())
    found["UV_CONFIG_FILE"] = str(settings)
    if indexes.ca_bundle and os.access(indexes.ca_bundle, os.R_OK):
        found["SSL_CERT_DIR" if Path(indexes.ca_bundle).is_dir() else "SSL_CERT_FILE"] = indexes.ca_bundle
    return found


def _limit(moment: datetime | None) -> str | bool:
    return moment.isoformat() if moment else False


def secrets_in(variables: Mapping[str, str]) -> Secrets:
    """Return the passwords that a build with these variables can see."""
    return Secrets(inherit.secrets_among(variables) | inherit.netrc_passwords())


def failure(printed: str, variables: Mapping[str, str]) -> Trouble | Uninstallable:
    """Return the error for uv's output, without the passwords in its `variables`, which a build may print."""
    secrets = secrets_in(variables)
    error = _error(secrets.distinct.hide(public(printed)))
    if isinstance(error, Uninstallable):
        return Uninstallable(secrets.common.hide(str(error)), secrets.common.hide(error.log))
    return Trouble(secrets.common.hide(str(error)))


def _error(printed: str) -> Trouble | Uninstallable:
    start = re.search(r"^error: ", printed, re.MULTILINE)
    report = printed[start.start() :] if start else printed
    # An archive that uv refuses is the package's fault, and one that it cannot read may have been cut short.
    if (ours := _INFRASTRUCTURE_ERROR.search(report)) and "extraction policy rejected" not in report:
        line = next(line for line in report.splitlines() if ours[0] in line)
        return Trouble(_sentence(dict.fromkeys([report.splitlines()[0], line])))
    if not _PACKAGE_ERROR.search(report):
        return Trouble(f"uv failed: {_sentence(report.splitlines()[:4])}")
    return Uninstallable(_reason(report), printed)


def _reason(report: str) -> str:
    lines = report.partition("\nhint:")[0].splitlines()
    if "build backend returned an error" in report:
        errors = [line for line in lines[1:] if re.match(r"\s*(\w+(Error|Exception)\b|.*\berror: )", line)]
        return _sentence([lines[0], *errors[-1:]])
    if "No solution found" in lines[0]:
        lines = lines[1:]
    text = re.sub(r",? we can conclude that your requirements are unsatisfiable", "", _sentence(lines, " "))
    text = re.sub(r"\bBecause ", "", text, count=1).replace("And because you", "You")
    return re.sub(r"^(there|only|all|you)\b", lambda word: word[0].title(), text).replace(
        "we can conclude that", "so"
    )


def _sentence(lines: Iterable[str], between: str = ": ") -> str:
    parts = [re.sub(r"^\s*((error|cause|hint):\s*)?", "", line).strip() for line in lines]
    text = between.join(filter(None, parts)).rstrip(".")
    return f"{text[:600]}…" if len(text) > 600 else f"{text}."
