"""Read which package indexes the user has configured for uv or pip."""

import configparser
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from orchestrator.catalog.cut_off import read_cut_off
from orchestrator.model.addresses import with_login, without_credentials
from orchestrator.model.errors import BadInput, at
from orchestrator.model.machine import TORCH_BUILD, TORCH_FAMILY
from orchestrator.model.recipe import FLAT, USUAL, Indexes
from orchestrator.spec.tool_sources import index_address
from orchestrator.spec.uv_settings import UvSettings, read_uv_toml, uv_settings_above
from orchestrator.spec.values import cuda_value
from orchestrator.system import folders, process, uv

TORCH_INDEX = "https://download.pytorch.org/whl"
_SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)


def configured(
    given: Sequence[str] = (),
    torch: str | None = None,
    cache: Path | None = None,
    projects: Sequence[UvSettings] = (),
) -> Indexes:
    """Return the indexes to use: `given` if there are any, else uv's or pip's, with those of the projects."""
    pip = _pip_settings()
    own = [table for project in projects for table in project.index_settings]
    from_uv = [*own, *_uv_settings()]
    tools = [tool for project in projects for tool in project.tools]
    extras, default, merge = _from_uv(from_uv)
    links = [*_links(from_uv), *filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))]
    by_pip = not (extras or default)
    if by_pip:
        extras, default = pip.get("extra-index-url", "").split(), pip.get("index-url")
        links, merge = [*links, *pip.get("find-links", "").split()], bool(extras)
    default = _address(given[-1] if given else default or _default(cache))

    def actual(urls: Iterable[str]) -> tuple[str, ...]:
        return tuple(default if url == USUAL or is_public(url, cache) else _address(url) for url in urls)

    flat = [index_address(link, Path.cwd(), flat=True) for link in _links(own)]
    shared = [index_address(link, Path.cwd(), flat=True) for link in links]
    # pip passes over a folder that is gone, and a setting of the machine must not stop every project.
    shared = [url for url in shared if url not in flat and not _is_gone(url)]
    # pip pools the releases of all its indexes. The main one goes first, as it has the upload times.
    pooled = [*shared, default, *map(_address, extras if by_pip and not given else ())]
    listed = [order for tool in tools if (order := actual(tool.urls)) != (default,)]
    ahead, behind = _around(default, listed)
    if given:
        urls, merge = list(given), False
    elif flat or shared or listed:
        # Pooling would let a stranger's higher version on the default index win over a private package.
        no_index = any(table.get("no-index") for table in from_uv)
        usual = [default] if all(default in order for order in listed) and not no_index else []
        before, after = ([], extras) if by_pip else (extras, [])
        urls, merge = [*flat, *before, *ahead, *shared, *usual, *after, *behind], merge and not by_pip
    else:
        urls = pooled if by_pip else [*extras, default]
    if not (urls := list(dict.fromkeys(map(_address, urls)))):
        raise BadInput("--no-index leaves nowhere to get packages from. Add --find-links, or give --index.")
    torch = _address(torch or os.environ.get("FIRSTBAD_TORCH_INDEX") or TORCH_INDEX)
    tables = [table for settings in from_uv for table in settings.get("index", [])]
    # Where releases are pooled, pip and uv both go on past an extra index that refuses.
    lenient = {
        *map(_address, extras if merge or (by_pip and not given) else ()),
        *(url for url in urls if is_under(url, torch)),
    }
    ignored: dict[str, tuple[int, ...]] = dict.fromkeys(lenient, (403,))
    for table in tables:
        if "ignore-error-codes" in table:
            ignored[_table_url(table)] = tuple(table["ignore-error-codes"])
    bundles = [os.environ.get("SSL_CERT_FILE"), pip.get("cert"), os.environ.get("REQUESTS_CA_BUNDLE")]
    # pip trusts the system's certificates unasked.
    if _wants_system_certs(from_uv) or (by_pip and pip.keys() & {"index-url", "extra-index-url"}):
        bundles += [file for file in _SYSTEM_BUNDLES if Path(file).is_file()]
    insecure = [*os.environ.get("UV_INSECURE_HOST", "").split(), *_listed(from_uv, "allow-insecure-host")]
    return Indexes(
        urls=tuple(urls),
        torch=torch,
        merge=merge,
        ca_bundle=next(filter(None, bundles), None),
        insecure=(*insecure, *(pip.get("trusted-host", "").split() if by_pip else ())),
        client_cert=os.environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        torch_backend=_torch_backend(from_uv),
        ignored=ignored,
        assigned={
            source.name: actual([source.address])[0]
            for project in projects
            for source in project.sources
            # Releases of torch are listed as for any `cuda` value, with the default index's dates.
            if source.kind == "index"
            and source.holds()
            and not (source.name in TORCH_FAMILY and torch_build_at(source.address, torch))
        },
        explicit=(
            *(_table_url(table) for table in tables if table.get("explicit")),
            *actual(url for tool in tools for url in tool.explicit),
        ),
        default=default,
        public=tuple(url for url in urls if is_public(url, cache)),
        pools_copies=bool(flat or listed) and not (given or behind),
        pooled=() if given or merge or len(pooled) < 2 else tuple(pooled),
        only={} if given else {name: actual(urls) for tool in tools for name, urls in tool.only.items()},
        never={} if given else {name: actual(urls) for tool in tools for name, urls in tool.never.items()},
        cut_off=read_cut_off(
            from_uv,
            {_table_url(table): table["exclude-newer"] for table in tables if "exclude-newer" in table},
        ),
    )


def named_by(project: UvSettings) -> list[str]:
    """Return the indexes that a project's own files have searched for every package."""
    extras, default = _in_files(project.index_settings)
    links = [link + FLAT for table in project.index_settings for link in table.get("find-links", ())]
    urls = [*links, *(url for tool in project.tools for url in tool.urls), *extras, *default[:1]]
    return list(dict.fromkeys(map(_address, filter(None, urls))))


def is_public(url: str, cache: Path | None = None) -> bool:
    """Return whether an address is that of the default index, for which the user may have set up a mirror."""
    # That is served over TLS, so most private addresses need no question to uv.
    return url.startswith("https:") and urlsplit(url).hostname == urlsplit(_default(cache)).hostname


def _links(files: Iterable[dict[str, Any]]) -> list[str]:
    tables = (table for file in files for table in (file, file.get("pip", {})))
    return [link for table in tables for link in table.get("find-links", ())]


def _listed(files: Iterable[dict[str, Any]], key: str) -> list[str]:
    lists = [file.get(key, []) for file in files]
    if not all(isinstance(words, list) and all(isinstance(word, str) for word in words) for words in lists):
        raise BadInput(f"In uv's settings, write `{key}` as a list of texts.")
    return [word for words in lists for word in words]


def _torch_backend(files: Sequence[dict[str, Any]]) -> str | None:
    settings = (table.get("torch-backend") for file in files for table in (file.get("pip", {}), file))
    chosen = str(next(filter(None, [os.environ.get("UV_TORCH_BACKEND"), *settings]), ""))
    with at("UV_TORCH_BACKEND, or uv's `torch-backend`"):
        return chosen if chosen == "auto" else cuda_value(chosen) if chosen else None


def _wants_system_certs(files: Sequence[dict[str, Any]]) -> bool:
    keys = ("tls-ca-store", "system-certs", "native-tls")
    variables = (os.environ.get(f"UV_{key.upper().replace('-', '_')}") or None for key in keys)
    settings = (*variables, *(file.get(key) for file in files for key in keys))
    chosen = next((str(setting).lower() for setting in settings if setting is not None), "")
    return "system" in chosen or chosen in ("1", "true", "yes", "on")


def _is_gone(url: str) -> bool:
    return url.startswith("file:") and not folders.path_of(url.removesuffix(FLAT)).exists()


def _around(default: str, lists: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """Return the indexes that some lists have before the default one, and those that they have after it."""
    ahead, behind = list[str](), list[str]()
    for urls in lists:
        place = urls.index(default) if default in urls else len(urls)
        ahead += urls[:place]
        behind += urls[place + 1 :]
    return ahead, behind


def torch_build_at(url: str, torch: str) -> str | None:
    """Return the build, such as `cu126`, if an index is that folder of the PyTorch index."""
    root, _, build = url.rpartition("/")
    is_build = re.fullmatch(TORCH_BUILD, build)
    return build if is_build and root in (TORCH_INDEX, without_credentials(torch)) else None


def is_under(url: str, torch: str) -> bool:
    """Return whether an index is a folder of the PyTorch index, or of the user's mirror of that."""
    return without_credentials(url).startswith((f"{without_credentials(torch)}/", f"{TORCH_INDEX}/"))


def _table_url(table: dict[str, Any]) -> str:
    url = _logged_in(table.get("name"), table["url"])
    return url + FLAT if table.get("format") == "flat" else url.rstrip("/")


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


def _from_uv(files: list[dict[str, Any]]) -> tuple[list[str], str | None, bool]:
    """Return uv's extra indexes, its default one if that is set, and whether it pools their releases."""
    env = os.environ.get
    named = [*env("UV_INDEX", "").split(), *env("UV_EXTRA_INDEX_URL", "").split()]
    extras, defaults = _in_files(files)
    default = next(
        (_logged_in(*_split_name(text)) for text in (env("UV_DEFAULT_INDEX"), env("UV_INDEX_URL")) if text),
        next(iter(defaults), None),
    )
    strategies = [table.get("index-strategy") for file in files for table in (file.get("pip", {}), file)]
    strategy = next(filter(None, [env("UV_INDEX_STRATEGY"), *strategies]), "")
    return (
        [*(_logged_in(*_split_name(text)) for text in named), *extras],
        default,
        strategy.startswith("unsafe"),
    )


def _in_files(files: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    extras, defaults = list[str](), list[str]()
    for settings in files:
        for index in settings.get("index", []):
            # An explicit index serves only the packages that a project assigns to it.
            if not index.get("explicit"):
                (defaults if index.get("default") else extras).append(_table_url(index))
        for table in (settings.get("pip", {}), settings):
            extras += table.get("extra-index-url", [])
            defaults += filter(None, [table.get("index-url")])
    return extras, defaults


def _split_name(text: str) -> tuple[str | None, str]:
    found = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return (found[1], found[2]) if found else (None, text)


def _logged_in(name: str | None, url: str) -> str:
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (name or '').upper())}"
    return with_login(url, *(os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")))


def _uv_settings() -> Iterator[dict[str, Any]]:
    """Yield uv's settings of the working folder, the user and the system, in uv's order of precedence."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        yield read_uv_toml(Path(chosen))
        return
    if os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        return
    yield uv_settings_above(Path.cwd())
    for folder in (_user_config(), *_system_configs(), Path("/etc")):
        yield read_uv_toml(folder / "uv" / "uv.toml")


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
    for key in ("index-url", "extra-index-url", "find-links", "cert", "client-cert", "trusted-host"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            found[key] = value
    return found


def _user_config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _system_configs() -> list[Path]:
    return [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
