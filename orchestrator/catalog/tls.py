"""Connect to indexes with the certificates and the exemptions that uv has."""

import os
import re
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
        host, pool = super().build_connection_pool_key_attributes(request, bool(verify), cert)
        if not verify:
            return host, pool
        with self._loading:
            self._context = self._context or _trusting(
                requests.utils.DEFAULT_CA_BUNDLE_PATH if verify is True else verify
            )
        return host, {**pool, "ssl_context": self._context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        # The context has them. Loading a bundle again for each connection takes longer than a page.
        conn.ca_certs = conn.ca_cert_dir = None


def _trusting(bundle: str) -> ssl.SSLContext:
    """Trust a bundle and, as uv does, every file in the folders of SSL_CERT_DIR."""
    context = urllib3.util.create_urllib3_context()
    places = [bundle, *filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep))]
    files = [file for place in places for file in Path(place).glob("*")]
    # OpenSSL looks up those that are named by their hash, when it needs one.
    hashed = [file for file in files if re.fullmatch(r"[0-9a-f]{8}\.0", file.name)]
    for folder in {file.parent for file in hashed}:
        context.load_verify_locations(capath=folder)
    for path in {file.resolve() for file in (Path(bundle), *files)} - {file.resolve() for file in hashed}:
        with suppress(OSError, ssl.SSLError):
            context.load_verify_locations(path)
    return context
