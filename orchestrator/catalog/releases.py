"""Listing a package's releases through the simple API, in JSON or HTML."""

import threading
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.version import Version

from orchestrator.catalog.release import File, Release
from orchestrator.model.errors import Trouble
from orchestrator.model.recipe import Indexes
from orchestrator.model.versions import as_version
from orchestrator.system.uv import without_credentials

if TYPE_CHECKING:
    import pypi_simple
    import requests

PAUSES = (0.3, 1.0, 3.0)
TIMEOUT = 60


class Refused(Trouble):
    """An index answered 401 or 403."""


class Catalog:
    """Asks each index about each package once. A new job makes a new catalog, so it sees new releases."""

    def __init__(self, indexes: Indexes) -> None:
        self.indexes = indexes
        self._pages: dict[tuple[str, str], tuple[Release, ...]] = {}
        self._sizes: dict[str, int | None] = {}
        self._asking: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def releases(self, name: str) -> tuple[Release, ...]:
        """Oldest first by PEP 440; empty if no index has the package."""
        found: dict[Version, Release] = {}
        for index in self.indexes.urls:
            for release in self.page(index, name):
                found.setdefault(release.version, release)
            if found and not self.indexes.merge:
                break
        return tuple(found[version] for version in sorted(found))

    def page(self, index: str, name: str) -> tuple[Release, ...]:
        with self._asking[index, name]:
            if (index, name) not in self._pages:
                self._pages[index, name] = _releases(self._fetch(index, name))
            return self._pages[index, name]

    def size(self, url: str) -> int | None:
        """For indexes that do not list sizes. An estimate is all that rests on it, so it never fails."""
        import requests

        if url not in self._sizes:
            try:
                if url.startswith("file:"):
                    self._sizes[url] = _path(url).stat().st_size
                else:
                    with self._session(url) as session:
                        answer = session.head(url, timeout=10, allow_redirects=True, verify=session.verify)
                    self._sizes[url] = int(answer.headers["Content-Length"]) if answer.ok else None
            except (OSError, KeyError, ValueError, requests.RequestException):
                self._sizes[url] = None
        return self._sizes[url]

    def _fetch(self, index: str, name: str) -> "list[pypi_simple.DistributionPackage]":
        import pypi_simple
        import requests

        url = f"{without_credentials(index)}/{name}/"
        if url.startswith("file:"):
            page = _path(url) / "index.html"
            return _from_html(name, page.read_bytes(), url) if page.exists() else []
        accept = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED, "Cache-Control": "max-age=0"}
        for pause in (*PAUSES, None):
            try:
                with self._session(url) as session:
                    answer = session.get(url, headers=accept, timeout=TIMEOUT, verify=session.verify)
                if answer.status_code == 404:
                    return []
                if answer.status_code in (401, 403):
                    raise Refused(
                        f"The index answered {answer.status_code} {answer.reason} for {url}. "
                        "Check its address and your credentials."
                    )
                answer.raise_for_status()
                if "json" in answer.headers.get("Content-Type", ""):
                    return pypi_simple.ProjectPage.from_json_data(answer.json(), answer.url).packages
                return _from_html(name, answer.content, answer.url)
            except (requests.RequestException, OSError, ValueError) as error:
                if pause is None or isinstance(error, requests.exceptions.SSLError):
                    raise Trouble(f"Cannot list {url}: {_cause(error)}.") from error
                time.sleep(pause)
        raise AssertionError

    def _session(self, url: str) -> "requests.Session":
        import requests

        session = requests.Session()
        session.verify = self.indexes.ca_bundle or True
        for index in (*self.indexes.urls, self.indexes.torch):
            parts = urlsplit(index)
            if "@" in parts.netloc and urlsplit(without_credentials(index))[:2] == urlsplit(url)[:2]:
                session.auth = (unquote(parts.username or ""), unquote(parts.password or ""))
                break
        return session


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return without_credentials(
        str(error).partition(" for url")[0].splitlines()[0] if str(error) else repr(error)
    )


def _path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _from_html(name: str, page: bytes, url: str) -> "list[pypi_simple.DistributionPackage]":
    import pypi_simple

    found = []
    for link in pypi_simple.RepositoryPage.from_html(page, url).links:
        package = pypi_simple.DistributionPackage.from_link(link, name)
        # Not part of the standard, but uv reads it, and the two must agree on dates.
        if uploaded := link.get_str_attrib("data-upload-time"):
            package.upload_time = datetime.fromisoformat(uploaded).astimezone(UTC)
        found.append(package)
    return found


def _releases(packages: "list[pypi_simple.DistributionPackage]") -> tuple[Release, ...]:
    files: defaultdict[Version, list[File]] = defaultdict(list)
    for one in packages:
        version = as_version((one.version or "").replace("_", "-"))
        if version and one.package_type in ("wheel", "sdist"):
            files[version].append(
                File(
                    name=one.filename,
                    url=without_credentials(one.url),
                    sha256=one.digests.get("sha256", ""),
                    size=one.size,
                    uploaded=one.upload_time,
                    yanked=one.is_yanked,
                    requires_python=one.requires_python,
                    has_metadata=bool(one.has_metadata),
                )
            )
    return tuple(Release(version, tuple(files[version])) for version in sorted(files))
