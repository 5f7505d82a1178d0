"""Fetch the current pages of a package index, with the user's credentials and certificates."""

import hashlib
import json
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit

from orchestrator.catalog.retries import with_retries
from orchestrator.model.addresses import has_tokens, redacted, without_credentials
from orchestrator.model.errors import Trouble, root_cause
from orchestrator.model.plain import digest
from orchestrator.model.recipe import FLAT, Indexes
from orchestrator.model.size import MB
from orchestrator.system import folders, process, uv
from orchestrator.system.snapshots import file_hash, status_stamp
from orchestrator.system.watch import Watch

if TYPE_CHECKING:
    import requests

TIMEOUT = 60
CONNECTIONS = 6
"""The most connections to one host."""
ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"
NO_SUCH_PACKAGE = "firstbad-no-such-package"

Signer = Callable[["requests.PreparedRequest"], "requests.PreparedRequest"]


class Refused(Trouble):
    """An index answered 401 or 403."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Page:
    url: str
    """The page's links are relative to this URL, which is the last one after redirects."""
    body: bytes = field(repr=False)
    """The body is empty if the index does not have the package."""
    is_json: bool = False
    fetched: float = field(default_factory=time.monotonic)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.body).hexdigest()

    @cached_property
    def is_signed(self) -> bool:
        """Return whether its address or those of its files have a token, which no cache may keep."""
        return "?" in self.url or has_tokens(self.body)


class Pages:
    """Fetch each page once. Given a folder, keep copies there and revalidate them by ETag."""

    def __init__(self, indexes: Indexes, folder: Path | None) -> None:
        self.watch = Watch()
        """Cancelling this ends every wait for an index."""
        self._indexes = indexes
        self._logins = indexes.known
        self._stored: dict[str, Signer | None] = {}
        self._folder = folder
        self._pages: dict[str, Page] = {}
        self._ignored: dict[str, tuple[int, ...]] = dict(indexes.ignored)
        self._hashes: dict[str, str] = {}
        self._sizes: dict[str, int | None] = {}
        self._asking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._connected: requests.Session | None = None

    @property
    def unanswered(self) -> list[str]:
        """Return the pages that were asked for, and have not come."""
        return [url for url in self._asking.copy() if "://" in url and url not in self._pages]

    def get(self, index: str, name: str, *, retry: bool = True) -> Page:
        """Return a package's page, or for an empty name the index's front page. A flat index has only that."""
        url = f"{without_credentials(index)}/{name}".removesuffix("/") + "/"
        if index.endswith(FLAT):
            url = without_credentials(index).removesuffix(FLAT)
            if url.startswith("file:"):
                return self._flat_folder(url, name)
        if url.startswith("file:"):
            path = folders.path_of(url) / "index.html"
            return Page(url, path.read_bytes() if path.exists() else b"", fetched=0)
        with self._asking[url]:
            if url not in self._pages:
                self._pages[url] = self.watch.wait_for(lambda: self._listing(index, url, retry=retry))
            return self._pages[url]

    def add_logins(self, urls: Iterable[str]) -> None:
        self._logins = tuple(dict.fromkeys((*self._logins, *urls)))

    def _flat_folder(self, url: str, name: str) -> Page:
        """Return a page with a package's files in a folder. In place of a folder, there may be an HTML file."""
        place, start = folders.path_of(url), "[-_.]+".join(map(re.escape, name.split("-"))) + r"-\d"
        if place.is_file():
            return Page(url, place.read_bytes(), fetched=0)
        if not place.is_dir():
            raise Trouble(f"Packages are to come from the folder {place}, which does not exist.")
        with self._asking[key := f"{name} in {place}"]:
            if key not in self._pages:
                names = os.listdir(place)  # noqa: PTH208 (quicker)
                links = (
                    f'<a href="{file.as_uri()}#sha256={self._file_hash(file)}">{escape(file.name)}</a>'
                    for entry in sorted(filter(re.compile(start, re.IGNORECASE).match, names))
                    if (file := place / entry).is_file()
                )
                self._pages[key] = Page(f"{url}/{name}", "".join(links).encode(), fetched=0)
            return self._pages[key]

    def _file_hash(self, file: Path) -> str:
        """Return a file's hash, which is kept until the file changes, as a folder of wheels may hold gigabytes."""
        stamp = status_stamp(file.resolve())
        memo = self._folder / digest(str(file), stamp) if self._folder and stamp else None
        with suppress(OSError):
            if memo:
                return memo.read_text()
        found = file_hash(file)
        with suppress(OSError):
            if memo:
                folders.replace_file(memo, found.encode())
        return found

    def ignored(self, index: str) -> tuple[int, ...]:
        """Return the statuses, besides 404, with which an index says that it lacks a package.

        A bucket answers 403 for that, and so does a private index whose login has expired. Passing over the
        second would install a stranger's package of the same name. So unless the user's settings say, 403
        counts only if it is the answer for a name that cannot exist, and another page is served.
        """
        if (
            index not in self._indexes.urls[:-1]
            or self._indexes.merge
            or index.startswith("file:")
            or index.endswith(FLAT)
        ):
            return self._ignored.get(index, ())
        with self._asking[f"statuses of {digest(index)}"]:
            if index not in self._ignored:
                lenient = self._status(index, f"{NO_SUCH_PACKAGE}/") == 403 and any(
                    self._status(index, page) == 200 for page in ("", "torch/")
                )
                self._ignored[index] = (403,) if lenient else ()
            return self._ignored[index]

    def size(self, url: str) -> int | None:
        """Return a file's size, for indexes that list none. It only feeds an estimate, so errors give None."""
        if url not in self._sizes:
            try:
                if url.startswith("file:"):
                    self._sizes[url] = folders.path_of(url).stat().st_size
                else:
                    answer = self.watch.wait_for(lambda: self._request("HEAD", url, {}, timeout=10))
                    self._sizes[url] = int(answer.headers["Content-Length"]) if answer.ok else None
            except (OSError, KeyError, ValueError):
                self._sizes[url] = None
        return self._sizes[url]

    def exists(self, url: str) -> bool:
        """Return whether a file is at an address. A bucket answers 403 for what it lacks."""
        if url.startswith("file:"):
            return folders.path_of(url).is_file()
        try:
            answer = self.watch.wait_for(
                lambda: with_retries(lambda: self._request("HEAD", url, {}, TIMEOUT))
            )
            if answer.status_code not in (403, 404, 410):
                answer.raise_for_status()
        except OSError as error:
            raise Trouble(f"Cannot reach {redacted(url)}: {redacted(root_cause(error))}.") from error
        return answer.ok

    def _status(self, index: str, page: str) -> int | None:
        url = f"{without_credentials(index)}/{page}"
        with suppress(OSError), self.watch.wait_for(lambda: self._request("GET", url, {}, TIMEOUT)) as answer:
            return answer.status_code
        return None

    def part(self, url: str, wanted: range, *, or_whole: bool) -> tuple[int, bytes]:
        """Return an offset and the bytes from there, which cover the wanted part of a file."""

        def get() -> tuple[int, bytes]:
            headers = {"Range": f"bytes={wanted.start}-{wanted.stop - 1}", "Accept-Encoding": "identity"}
            with self._request("GET", url, headers, timeout=10) as answer:
                if answer.status_code == 206 or (answer.status_code == 200 and or_whole):
                    return wanted.start if answer.status_code == 206 else 0, answer.content
            raise Trouble(f"{redacted(url)} cannot be read in parts.")

        try:
            if not url.startswith("file:"):
                return self.watch.wait_for(get)
            with folders.path_of(url).open("rb") as file:
                return file.seek(wanted.start), file.read(len(wanted))
        except OSError as error:
            raise Trouble(f"Cannot read {redacted(url)}: {redacted(root_cause(error))}.") from error

    def download(self, url: str) -> bytes:
        def get() -> bytes:
            with self._request("GET", url, {}, TIMEOUT) as answer:
                answer.raise_for_status()
                return answer.content

        try:
            return folders.path_of(url).read_bytes() if url.startswith("file:") else self.watch.wait_for(get)
        except OSError as error:
            raise Trouble(f"Cannot download {redacted(url)}: {redacted(root_cause(error))}.") from error

    def sha256(self, url: str) -> str:
        """Return a file's hash, for indexes that list none."""
        if url not in self._hashes:
            self._hashes[url] = hashlib.sha256(self.download(url)).hexdigest()
        return self._hashes[url]

    def _listing(self, index: str, url: str, *, retry: bool) -> Page:
        several = index in self._indexes.urls and len(self._indexes.urls) > 1
        way_on = " To go on without this index, name the others with --index." if several else ""
        try:
            # A flat index that is missing must not pass for one that lacks a package.
            lacking = () if index.endswith(FLAT) else (404, *self._indexes.ignored.get(index, ()))
            return self._revalidate(url, lacking, retry=retry)
        except Refused as refusal:
            if refusal.status in self.ignored(index):
                return Page(url, b"")
            if several and refusal.status == 403:
                way_on += " If it answers 403 for what it lacks, set `ignore-error-codes = [403]` for it in uv.toml."
            raise Refused(f"{refusal}{way_on}", refusal.status) from None
        except (OSError, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                way_on = f" Name the file with its authority's certificate in SSL_CERT_FILE.{way_on}"
            raise Trouble(f"Cannot list {url}: {redacted(root_cause(error))}.{way_on}") from error

    def _revalidate(self, url: str, lacking: tuple[int, ...], *, retry: bool) -> Page:
        etag, kept = self._kept(url)
        headers = {"Accept": ACCEPT, "Cache-Control": "max-age=0"}
        if kept:
            headers["If-None-Match"] = etag
        body = b""

        def download() -> "requests.Response":
            nonlocal body
            with self._request("GET", url, headers, TIMEOUT) as answer:
                body = b"".join(answer.iter_content(MB))  # `content` reads 10 kB at a time
            return answer

        answer = with_retries(download) if retry else download()
        if answer.status_code == 304 and kept:
            return kept
        if answer.status_code in lacking:
            return Page(url, b"")
        if answer.status_code in (401, 403):
            raise Refused(
                f"The index answered {answer.status_code} {answer.reason} for {url}. "
                "Check its address and your credentials.",
                answer.status_code,
            )
        answer.raise_for_status()
        page = Page(answer.url, body, "json" in answer.headers.get("Content-Type", ""))
        if self._folder and page.is_signed:
            with suppress(OSError):
                (self._folder / digest(url)).unlink()
        elif self._folder and (etag := answer.headers.get("ETag", "")):
            head = json.dumps([etag, page.url, page.is_json]).encode()
            with suppress(OSError):
                folders.replace_file(self._folder / digest(url), head + b"\n" + page.body)
        return page

    def _kept(self, url: str) -> tuple[str, Page | None]:
        with suppress(OSError, ValueError):
            if self._folder:
                head, _, body = (self._folder / digest(url)).read_bytes().partition(b"\n")
                etag, origin, is_json = json.loads(head)
                return etag, Page(origin, body, is_json)
        return "", None

    def _request(self, method: str, url: str, headers: dict[str, str], timeout: float) -> "requests.Response":
        def send(auth: "tuple[str, str] | Signer | None") -> "requests.Response":
            verify, stream = self._indexes.ca_bundle or True, method == "GET"
            return self._session().request(
                method, url, headers=headers, auth=auth, timeout=timeout, stream=stream, verify=verify
            )

        under = [index for index in map(without_credentials, self._logins) if url.startswith(f"{index}/")]
        service = max(under, key=len, default=urljoin(url, "/"))
        answer = send(login := self._login(url) or self._stored.get(service))
        # As uv does, since a private index may say that it lacks what it hides.
        if answer.status_code in (401, 403, 404) and not login:
            with self._asking[f"login for {digest(service)}"]:
                if service not in self._stored:
                    self._stored[service] = _stored_login(url)
            if stored := self._stored[service]:
                answer.close()
                return send(stored)
        return answer

    def _session(self) -> "requests.Session":
        import requests

        from orchestrator.catalog.tls import Adapter

        with self._asking["session"]:
            if not self._connected:
                self._connected = requests.Session()
                self._connected.mount("https://", Adapter(self._indexes, CONNECTIONS))
            return self._connected

    def _login(self, url: str) -> tuple[str, str] | None:
        """Return the login of an index on the URL's host, preferring an index that the URL is under."""
        logins = [
            (url.startswith(f"{without_credentials(index)}/"), urlsplit(index))
            for index in self._logins
            if "@" in urlsplit(index).netloc and urlsplit(without_credentials(index))[:2] == urlsplit(url)[:2]
        ]
        if not logins:
            return None
        _, parts = max(logins, key=lambda login: login[0])
        return unquote(parts.username or ""), unquote(parts.password or "")


def _stored_login(url: str) -> Signer | None:
    """Return what adds the login that `uv auth login` has stored for a URL."""
    question = (uv.binary(), "auth", "helper", "--no-config", "--protocol=bazel", "get")
    answer = json.loads(process.ask(*question, given=json.dumps({"uri": url})) or "{}")
    headers = {name: values[0] for name, values in answer.get("headers", {}).items()}

    def sign(request: "requests.PreparedRequest") -> "requests.PreparedRequest":
        request.headers.update(headers)
        return request

    return sign if headers else None
