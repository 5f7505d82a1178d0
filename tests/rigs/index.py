"""A package index on loopback: the simple API, and the PyTorch index's layout under /whl."""

import base64
import hashlib
import io
import json
import re
import threading
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from urllib.parse import quote, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.rigs import wheels

CUT_OFF = "cut off"
"""A fault: the body ends before the length that was promised."""
SILENT = "silent"
"""A fault: the request is accepted and never answered."""


@dataclass
class Upload:
    filename: str
    data: bytes
    uploaded: str | None
    yanked: bool
    python: str | None
    size: int


class Index:
    def __init__(self, host="127.0.0.1", tls=None):
        self.html_only = False
        self.login = None
        """`user:password`, which every request must then bring."""
        self.token = None
        """If set, each file's address is signed with this in its query, which a download must bring."""
        self.lacking = 404
        """This is the status for a page that is not there."""
        self.front_pages = False
        """If set, each folder has a page that lists its packages."""
        self.ranges = False
        """If set, a request for a part of a file gets that part, and is listed in `parts` and not in `requests`."""
        self.parts = []
        self.requests = []
        self.unchanged = []
        """The paths that were answered with 304."""
        self._pages = defaultdict(list)
        self._files = {}
        self._faults = []
        self._closed = threading.Event()
        self._server = _Server((host, 0), _Handler)
        self._server.index = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://{host}:{self._server.server_port}"
        self.url, self.torch = f"{self.root}/simple", f"{self.root}/whl"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def add(
        self, name, version, code="", *, source=False, uploaded="2020-01-01", yanked=False, at=None, **details
    ):
        """Publish a wheel, or a source distribution. `at` is a folder of the PyTorch index, such as `cpu`.

        `size` is what the listing claims. Other details go to `wheels.wheel` or `wheels.sdist`.
        """
        size = details.pop("size", None)
        filename, data = (wheels.sdist if source else wheels.wheel)(name, version, code, **details)
        upload = Upload(filename, data, uploaded, yanked, details.get("python"), size or len(data))
        self._publish(f"/whl/{at}" if at else "/simple", name, upload)

    def series(self, name, versions, code):
        """One release a month. `code` gives the source of each version."""
        for month, version in enumerate(versions):
            self.add(name, version, code(version), uploaded=f"{2020 + month // 12}-{month % 12 + 1:02}-01")

    def add_installed(self, name):
        """Publish a real package from the tests' own environment, with its dependencies."""
        if f"/simple/{canonicalize_name(name)}/" not in self._pages:
            filename, data = wheels.repacked(name)
            self._publish("/simple", name, Upload(filename, data, "2019-01-01", False, None, len(data)))
            for needed in map(Requirement, metadata.requires(name) or ()):
                if not needed.marker or needed.marker.evaluate({"extra": ""}):
                    self.add_installed(needed.name)

    def delist(self, name, at, keep):
        """List only the newest files of a package in a folder of the PyTorch index. The others are still served."""
        del self._pages[f"/whl/{at}/{name}/"][:-keep]

    def fail(self, pattern, fault, times=None):
        """Answer paths that match with this status, CUT_OFF or SILENT: so many times, or until `mend`."""
        self._faults.append([pattern, fault, times or float("inf")])

    def mend(self):
        self._faults.clear()

    @property
    def downloads(self):
        return [path.rpartition("/")[2] for path in self.requests if path.endswith((".whl", ".tar.gz"))]

    def answer(self, path, headers):
        """The status, content type and body; and whether to cut the body off."""
        fault = next((one for one in self._faults if one[2] > 0 and re.search(one[0], path)), None)
        if fault:
            fault[2] -= 1
            if fault[1] == SILENT:
                self._closed.wait()
                raise ConnectionAbortedError
            if fault[1] != CUT_OFF:
                return fault[1], "text/plain", b"", False
        if (
            self.login
            and headers["Authorization"] != f"Basic {base64.b64encode(self.login.encode()).decode()}"
        ):
            return 401, "text/plain", b"", False
        path, _, query = path.partition("?")
        if path in self._files and self.token and query != f"token={self.token}":
            return 403, "text/plain", b"", False
        if self.front_pages and (
            names := [page.split("/")[-2] for page in self._pages if page.rsplit("/", 2)[0] + "/" == path]
        ):
            return (
                200,
                "text/html",
                "".join(f'<a href="{name}/">{name}</a>' for name in names).encode(),
                False,
            )
        if path in self._files:
            return 200, "application/octet-stream", self._files[path], bool(fault)
        if path not in self._pages:
            # The PyTorch index is an S3 bucket, which says 403 for what it lacks.
            return 403 if path.startswith("/whl/") else self.lacking, "text/plain", b"", False
        if self.html_only or path.startswith("/whl/") or "json" not in (headers["Accept"] or ""):
            return 200, "text/html", self._html(path), bool(fault)
        return 200, "application/vnd.pypi.simple.v1+json", self._json(path), bool(fault)

    def _publish(self, folder, name, upload):
        page = f"{folder}/{canonicalize_name(name)}/"
        self._files[page + upload.filename] = upload.data
        if upload.filename.endswith(".whl"):
            archive = zipfile.ZipFile(io.BytesIO(upload.data))
            info = next(one for one in archive.namelist() if one.endswith(".dist-info/METADATA"))
            self._files[f"{page}{upload.filename}.metadata"] = archive.read(info)
        self._pages[page].append(upload)

    def _address(self, page, upload):
        return page + quote(upload.filename) + (f"?token={self.token}" if self.token else "")

    def _json(self, page):
        files = [
            {
                "filename": one.filename,
                "url": self._address(page, one),
                "hashes": {"sha256": hashlib.sha256(one.data).hexdigest()},
                "size": one.size,
                "yanked": one.yanked,
                "requires-python": one.python,
                "core-metadata": one.filename.endswith(".whl"),
                **({"upload-time": f"{one.uploaded}T12:00:00Z"} if one.uploaded else {}),
            }
            for one in self._pages[page]
        ]
        listing = {
            "meta": {"api-version": "1.1"},
            "name": page.split("/")[-2],
            "versions": [],
            "files": files,
        }
        return json.dumps(listing).encode()

    def _html(self, page):
        links = [
            f'<a href="{self._address(page, one)}#sha256={hashlib.sha256(one.data).hexdigest()}"'
            + ' data-yanked=""' * one.yanked
            + ' data-core-metadata="true"' * one.filename.endswith(".whl")
            + (f' data-requires-python="{escape(one.python)}"' if one.python else "")
            + f">{one.filename}</a>"
            for one in self._pages[page]
        ]
        return "\n".join(["<!DOCTYPE html>", *links]).encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up when they are cancelled or killed."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, part = self.server.index, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if part and index.ranges:
            body = index.answer(unquote(self.path), self.headers)[2][int(part[1]) : int(part[2]) + 1]
            index.parts.append(len(body))
            self.send_response(206)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        index.requests.append(unquote(self.path))
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, kind, body, cut = self.server.index.answer(unquote(self.path), self.headers)
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if status == 200 and not cut and self.headers["If-None-Match"] == etag:
            status, body = 304, b""
            self.server.index.unchanged.append(self.path)
        self.send_response(status)
        self.send_header("ETag", etag)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        # As long as real indexes allow, so that a listing that is wrongly trusted shows up.
        self.send_header("Cache-Control", "max-age=600" if status in (200, 304) else "no-store")
        self.end_headers()
        return body[: len(body) // 2] if cut else body

    def log_message(self, *_):
        pass
