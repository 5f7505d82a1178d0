"""Connect to indexes with the certificates and the exemptions that uv has."""

import os
import ssl
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3

from orchestrator.model.recipe import Indexes


def is_exempt(url: str, hosts: Iterable[str]) -> bool:
    """Return whether a URL is on one of these hosts, each of which may have a scheme and a port."""
    parts = urlsplit(url)
    for host in hosts:
        with suppress(ValueError):
            given = urlsplit(host if "://" in host else f"//{host}")
            same = given.hostname == parts.hostname and given.port in (None, parts.port or 443)
            if host == "*" or (same and given.scheme in ("", parts.scheme)):
                return True
    return False


class Adapter(requests.adapters.HTTPAdapter):
    """An adapter that decides for each request, so that an exemption does not follow a redirect to another host."""

    def __init__(self, indexes: Indexes, connections: int) -> None:
        super().__init__(pool_maxsize=connections, pool_block=True)
        self._indexes = indexes
        self._context: ssl.SSLContext | None = None
        self._loading = threading.Lock()
        if indexes.insecure:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        if is_exempt(request.url or "", self._indexes.insecure):
            options["verify"] = False
        options["cert"] = self._indexes.client_cert
        return super().send(request, *arguments, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if not (verify and (listed := os.environ.get("SSL_CERT_DIR"))):
            return host, pool
        with self._loading:
            self._context = self._context or _trusting(listed)
        return host, {**pool, "ssl_context": self._context}


def _trusting(listed: str) -> ssl.SSLContext:
    """Trust every file in these folders, as uv does. OpenSSL would read only those that are named by their hash."""
    context = urllib3.util.create_urllib3_context()
    files = (file for folder in listed.split(os.pathsep) if folder for file in Path(folder).glob("*"))
    # Most have two names, and the system's folder takes a tenth of a second even so.
    for file in set(map(os.path.realpath, files)):
        with suppress(OSError, ssl.SSLError):
            context.load_verify_locations(file)
    return context
