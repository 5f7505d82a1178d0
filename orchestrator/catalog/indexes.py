"""Read which package indexes the user has configured for uv or pip."""

import configparser
import functools
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import BadInput
from orchestrator.model.machine import TORCH_FAMILY
from orchestrator.model.recipe import Indexes
from orchestrator.spec.uv_settings import UvSettings
from orchestrator.system import folders, process, uv

TORCH_INDEX = "https://download.pytorch.org/whl"


def configured(
    given: Sequence[str] = (),
    torch: str | None = None,
    cache: Path | None = None,
    projects: Sequence[UvSettings] = (),
) -> Indexes:
    """Return the indexes to use: `given` if there are any, else uv's, else pip's, else the default index."""
    pip = _pip_settings()
    from_uv = [*_uv_settings(), *(one for project in projects for one in project.index_settings)]
    urls, merge = (list(given), False) if given else _from_uv(from_uv, cache)
    extras = urls[:-1]
    if not urls:
        # pip pools the releases of all its indexes. The main one goes first, as it has the upload times.
        extras = pip.get("extra-index-url", "").split()
        urls, merge = [pip.get("index-url") or _default(cache), *extras], bool(extras)
    urls = list(dict.fromkeys(map(_address, urls)))
    torch = _address(torch or os.environ.get("FIRSTBAD_TORCH_INDEX") or TORCH_INDEX)
    tables = [table for settings in from_uv for table in settings.get("index", []) if "url" in table]
    # Where releases are pooled, pip and uv both go on past an extra index that refuses.
    lenient = {*map(_address, extras if merge else ()), *(url for url in urls if _is_under(url, torch))}
    ignored: dict[str, tuple[int, ...]] = dict.fromkeys(lenient, (403,))
    for table in tables:
        if "ignore-error-codes" in table:
            ignored[_table_url(table).rstrip("/")] = tuple(table["ignore-error-codes"])
    bundles = [os.environ.get("SSL_CERT_FILE"), pip.get("cert"), os.environ.get("REQUESTS_CA_BUNDLE")]
    return Indexes(
        urls=tuple(urls),
        torch=torch,
        merge=merge,
        ca_bundle=next(filter(None, bundles), None),
        ignored=ignored,
        assigned={
            source.name: source.address
            for project in projects
            for source in project.sources
            # Releases of torch are listed as for any `cuda` value, with the default index's dates.
            if source.kind == "index"
            and source.holds()
            and not (source.name in TORCH_FAMILY and torch_build_at(source.address, torch))
        },
        explicit=tuple(
            _table_url(one).rstrip("/") for one in tables if one.get("explicit") and "://" in one["url"]
        ),
    )


def torch_build_at(url: str, torch: str) -> str | None:
    """Return the build, such as `cu126`, if an index is that folder of the PyTorch index."""
    root, _, build = url.rpartition("/")
    is_build = re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", build)
    return build if is_build and root in (TORCH_INDEX, without_credentials(torch)) else None


def _is_under(url: str, torch: str) -> bool:
    """Return whether an index is a folder of the PyTorch index, or of the user's mirror of that."""
    return without_credentials(url).startswith((f"{without_credentials(torch)}/", f"{TORCH_INDEX}/"))


def _table_url(table: dict[str, Any]) -> str:
    return _logged_in(table.get("name"), table["url"])


@functools.cache
def _default(cache: Path | None) -> str:
    """Return the default index. Asking uv is quicker than importing pypi-simple."""
    question = ["pip", "compile", os.devnull, "--emit-index-url", "--no-config", "--offline"]
    # With a cache, uv does not start the interpreter to ask what it is.
    question += [
        f"--python={sys.executable}",
        f"--cache-dir={folders.resolver_folder(cache)}" if cache else "--no-cache",
    ]
    printed = process.ask(uv.binary(), *question, variables={})
    if found := re.search(r"^--index-url (\S+)", printed or "", re.MULTILINE):
        return found[1]
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _address(url: str) -> str:
    if re.fullmatch(r"(https?://[^/\s]|file:/)\S*", url):
        return url.rstrip("/")
    if Path(url).is_dir():
        return Path(url).resolve().as_uri()
    raise BadInput(f"The index {without_credentials(url)!r} is neither an http(s) address nor a folder.")


def _from_uv(files: list[dict[str, Any]], cache: Path | None) -> tuple[list[str], bool]:
    env = os.environ.get
    named = [*env("UV_INDEX", "").split(), *env("UV_EXTRA_INDEX_URL", "").split()]
    extras = [_logged_in(*_split_name(one)) for one in named]
    defaults = [
        _logged_in(*_split_name(one)) for one in (env("UV_DEFAULT_INDEX"), env("UV_INDEX_URL")) if one
    ]
    strategy = env("UV_INDEX_STRATEGY")
    for settings in files:
        for index in settings.get("index", []):
            # An explicit index serves only the packages that a project assigns to it.
            if "url" in index and not index.get("explicit"):
                (defaults if index.get("default") else extras).append(_table_url(index))
        for table in (settings.get("pip", {}), settings):
            extras += table.get("extra-index-url", [])
            defaults += filter(None, [table.get("index-url")])
            strategy = strategy or table.get("index-strategy")
    if not extras and not defaults:
        return [], False
    return [*extras, defaults[0] if defaults else _default(cache)], (strategy or "").startswith("unsafe")


def _split_name(text: str) -> tuple[str | None, str]:
    found = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return (found[1], found[2]) if found else (None, text)


def _logged_in(name: str | None, url: str) -> str:
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (name or '').upper())}"
    login = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(login):
        return url
    parts = urlsplit(without_credentials(url))
    return parts._replace(
        netloc=f"{':'.join(quote(part, safe='') for part in login)}@{parts.netloc}"
    ).geturl()


def _uv_settings() -> Iterator[dict[str, Any]]:
    """Yield uv's project, user and system settings, in uv's order of precedence."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        yield _toml(Path(chosen))
        return
    if os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        return
    for folder in (Path.cwd(), *Path.cwd().parents):
        if found := _toml(folder / "uv.toml") or _toml(folder / "pyproject.toml").get("tool", {}).get("uv"):
            yield found
            break
    for folder in (_user_config(), *_system_configs(), Path("/etc")):
        yield _toml(folder / "uv" / "uv.toml")


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError:
        return {}
    except ValueError as error:
        raise BadInput(f"Cannot read the index settings in {path}: {error}.") from error


def _pip_settings() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    files = [
        *(folder / "pip" / "pip.conf" for folder in _system_configs()),
        Path("/etc/pip.conf"),
        Path.home() / ".pip" / "pip.conf",
        Path.home() / "Library" / "Application Support" / "pip" / "pip.conf",
        _user_config() / "pip" / "pip.conf",
        Path(sys.prefix) / "pip.conf",
        *([Path(chosen)] if chosen else []),
    ]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if chosen == os.devnull else files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise BadInput(f"Cannot read pip's settings: {without_credentials(str(error))}") from error
    found = {
        key.replace("_", "-"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
    for key in ("index-url", "extra-index-url", "cert"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            found[key] = value
    return found


def _user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _system_configs() -> list[Path]:
    return [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
