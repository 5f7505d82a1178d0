"""A stand-in for the part of GitHub's REST API that has issues and comments, as a job's own token sees it."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

BOT = {"login": "github-actions[bot]", "type": "Bot"}
LONGEST_BODY = 65_536


class GitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issues, self.comments, self.read_only = [], [], False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, method, path, query, sent):
        if path == "/user" or (self.read_only and method != "GET"):
            return 403, {"message": "Resource not accessible by integration"}
        if len(sent.get("body", "")) > LONGEST_BODY:
            return 422, {"message": "Body is too long"}
        items = self.comments if "/comments" in path else self.issues
        if method == "GET":
            labels, state = set(query.get("labels", ())), query.get("state", ["open"])[0]
            listed = (item for item in items if labels <= set(item.get("labels", ())))
            return 200, [item for item in listed if state in ("all", item.get("state", "open"))]
        if method == "POST":
            items.append(
                {"id": len(items) + 1, "number": len(items) + 1, "state": "open", "user": BOT, **sent}
            )
            return 201, items[-1]
        item = next(item for item in items if item["id"] == int(re.search(r"\d+$", path)[0]))
        item.update(sent)
        return 200, item


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, answer = self.server.answer(self.command, path, parse_qs(query), sent)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        self.do_GET()

    def do_PATCH(self):
        self.do_GET()

    def log_message(self, *_):
        pass
