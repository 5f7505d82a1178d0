"""A registry's listing on loopback, with what Debian's registry lacks: pages, tokens and bad days."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

PAGE = 2


class Listing:
    def __init__(self):
        self.tags = {}
        """By repository."""
        self.manifests = {}
        """By tag or digest."""
        self.login = None
        """`user:password`, without which the token service then refuses."""
        self.faults = []
        """The statuses to answer the next requests with."""
        self.uses = 100
        """How many requests a token is good for."""
        self._tokens = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.listing = self
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, url, authorization):
        """The status, headers and body."""
        path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
        if self.faults:
            return self.faults.pop(0), {"Retry-After": "0"}, {}
        if path == "/proxy_auth":
            if self.login and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}":
                return 401, {}, {}
            self._tokens[f"Bearer t{len(self._tokens)}"] = self.uses
            return 200, {}, {"token": f"t{len(self._tokens) - 1}"}
        if not self._tokens.get(authorization):
            # As NGC: no service is named, and an expired token is sent to a service that refuses it.
            realm = "elsewhere" if authorization else "proxy_auth"
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{self.address}/{realm}",scope=""'}, {}
        self._tokens[authorization] -= 1
        if "/manifests/" in path:
            found = self.manifests.get(path.rpartition("/")[2])
            return 200 if found else 404, {}, found
        tags = self.tags.get(path.removeprefix("/v2/").removesuffix("/tags/list"))
        if tags is None:
            return 404, {}, {}
        start = tags.index(query["last"][0]) + 1 if "last" in query else 0
        page = tags[start : start + PAGE]
        more = {"Link": f'<{path}?last={page[-1]}>; rel="next"'} if start + PAGE < len(tags) else {}
        return 200, more, {"tags": page}


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # A client tries TLS first, which has no line for the parser to wait for.
        if self.rfile.peek(1)[:1].isalpha():
            super().handle()

    def do_GET(self):
        status, headers, body = self.server.listing.answer(self.path, self.headers["Authorization"])
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
