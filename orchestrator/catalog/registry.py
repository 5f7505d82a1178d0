"""Ask an image registry for a repository's tags and manifests."""

import base64
import hashlib
import os
import platform
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from orchestrator.catalog import references
from orchestrator.catalog.references import Reference
from orchestrator.catalog.retries import BUSY, with_retries
from orchestrator.model.errors import Trouble, Unmet, root_cause

if TYPE_CHECKING:
    import requests

TIMEOUT = 60
LONGEST_WAIT = 30
_ACCEPTED = (
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Denied(Trouble):
    """A registry requires a login, or rejected the one that it was given."""


@dataclass(frozen=True)
class ImageManifest:
    digest: str
    layers: dict[str, int] = field(default_factory=dict)
    """The download size of each layer, by its digest."""


def login(registry: str) -> dict[str, str] | None:
    """Return a stored login of Docker's or Apptainer's, else an NGC key, in the form that Docker's engine takes."""
    import docker.auth
    import docker.errors

    # A credential helper that is missing or locked must not keep public images from us.
    warnings.filterwarnings("ignore", module="docker.credentials")
    apptainer = (
        Path(os.environ.get("APPTAINER_CONFIGDIR") or Path.home() / ".apptainer") / "docker-config.json"
    )
    for file in (None, str(apptainer)):
        with suppress(docker.errors.DockerException):
            stored = docker.auth.load_config(file).resolve_authconfig(registry or None) or {}
            fields = {name.lower(): value for name, value in stored.items() if value}
            if "password" in fields or "identitytoken" in fields:
                return fields
    key = os.environ.get("NGC_API_KEY") or os.environ.get("NGC_CLI_API_KEY")
    if key and _is_ngc(registry):
        return {"username": "$oauthtoken", "password": key}
    return None


def is_plain_http(registry: str) -> bool:
    """Return whether the user has said that this registry has no TLS."""
    return bool(re.match(rf"http://{re.escape(registry)}(/|$)", os.environ.get("FIRSTBAD_NGC_REGISTRY", "")))


def _is_ngc(registry: str) -> bool:
    return registry in (references.NGC, references.ngc().registry)


class Repository:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._host, self._path = reference.registry or references.HUB, reference.path
        host = self._host
        if host in (references.HUB, f"index.{references.HUB}"):
            host = f"registry-1.{references.HUB}"
            self._path = self._path if "/" in self._path else f"library/{self._path}"
        # Docker speaks plain HTTP to this machine too, if that is all that it offers.
        self._loopback = bool(re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", host))
        self._root = f"{'http' if is_plain_http(host) else 'https'}://{host}/v2/{self._path}/"
        self._authorization: str | None = None

    def tags(self) -> list[str]:
        """List all tags. Raise Unmet if there is no such repository."""
        found: list[str] = []
        asked: set[str] = set()
        page: str | None = "tags/list"
        while page and page not in asked:
            asked.add(page)
            answer = self._get(page)
            if answer.status_code == 404:
                raise Unmet(f"There is no repository called {self._reference.repository}. Check its name.")
            found += self._json(answer).get("tags") or ()
            page = answer.links.get("next", {}).get("url")
            page = page and urljoin(answer.url, page)
        return found

    def manifest(self, name: str) -> ImageManifest:
        """Return the manifest of a tag or digest. Raise Unmet if there is none for this processor."""
        answer = self._get(f"manifests/{name}")
        if answer.status_code == 404:
            hint = ""
            with suppress(Trouble):
                hint = references.nearest_tags(name, self.tags())
            raise Unmet(f"{self._reference.repository} has no tag {name}.{hint or ' Check its spelling.'}")
        digest = f"sha256:{hashlib.sha256(answer.content).hexdigest()}"
        fields = self._json(answer)
        if "manifests" not in fields:
            return ImageManifest(
                digest, {layer["digest"]: layer["size"] for layer in fields.get("layers", ())}
            )
        ours = ("linux", _ARCHITECTURES.get(platform.machine(), platform.machine()))
        for manifest in fields["manifests"]:
            if tuple(map(manifest.get("platform", {}).get, ("os", "architecture"))) == ours:
                return ImageManifest(digest, self.manifest(manifest["digest"]).layers)
        raise Unmet(f"{self._reference.at(name)} has no build for {'/'.join(ours)}.")

    def _get(self, page: str) -> "requests.Response":
        """Fetch a page, logging in if needed. Return a success or a 404, and raise for any other status."""
        answer = self._ask(page)
        if answer.status_code == 401 and self._authorization:
            # To a token that has expired, NGC names another token service, which refuses anonymous users.
            self._authorization = None
            answer = self._ask(page)
        if answer.status_code == 401:
            self._authorization = self._authorize(answer.headers.get("WWW-Authenticate", ""))
            answer = self._ask(page)
        if answer.status_code in (401, 403):
            raise self._denied()
        if not answer.ok and answer.status_code != 404:
            raise Trouble(f"{self._host} answered {answer.status_code} {answer.reason} about {self._path}.")
        return answer

    def _ask(self, page: str) -> "requests.Response":
        import requests

        if self._loopback and self._root.startswith("https"):
            self._loopback = False
            try:
                requests.head(urljoin(self._root, "/v2/"), timeout=10, verify=self._certificates())
            except requests.RequestException as error:
                if "CERTIFICATE" not in str(error):
                    self._root = self._root.replace("https", "http", 1)
        url = urljoin(self._root, page)
        ours = urlsplit(url)[:2] == urlsplit(self._root)[:2]
        return self._request("GET", url, self._authorization if ours else None)

    def _authorize(self, challenge: str) -> str:
        user = login(self._reference.registry) or {}
        pair = f"{user.get('username')}:{user.get('password')}".encode()
        basic = f"Basic {base64.b64encode(pair).decode()}" if "password" in user else None
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in fields:
            if basic:
                return basic
            raise self._denied()
        # NGC names no service.
        wanted = {"scope": fields.get("scope") or f"repository:{self._path}:pull"}
        wanted |= {"service": fields["service"]} if "service" in fields else {}
        if "identitytoken" in user:
            grant = {
                "grant_type": "refresh_token",
                "refresh_token": user["identitytoken"],
                "client_id": "firstbad",
            }
            answer = self._request("POST", fields["realm"], None, data=wanted | grant)
        else:
            answer = self._request("GET", fields["realm"], basic, params=wanted)
        if answer.status_code in (400, 401, 403):
            raise self._denied()
        token = self._json(answer)
        return f"Bearer {token.get('token') or token.get('access_token')}"

    def _request(self, method: str, url: str, authorization: str | None, **more: Any) -> "requests.Response":
        import requests

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            """Set the header. Without an `auth` function, requests would overwrite it from .netrc."""
            request.headers.update({"Authorization": authorization} if authorization else {})
            return request

        headers = {"Accept": f"{_ACCEPTED}, application/json"}
        more |= {"headers": headers, "auth": sign, "timeout": TIMEOUT, "verify": self._certificates()}
        try:
            answer = with_retries(partial(requests.request, method, url, **more), LONGEST_WAIT)
        except requests.RequestException as error:
            raise Trouble(f"Cannot reach the registry {self._host}: {root_cause(error)}.") from error
        if answer.status_code in BUSY:
            raise Trouble(f"{self._host} keeps answering {answer.status_code} {answer.reason}. Try later.")
        return answer

    def _certificates(self) -> str | bool:
        """Return the CA file that Docker keeps for a private registry, or True for the default bundle."""
        with suppress(OSError):
            for file in Path("/etc/docker/certs.d", self._host).glob("*.crt"):
                return str(file)
        return True

    def _json(self, answer: "requests.Response") -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(fields := answer.json(), dict):
                return fields
        raise Trouble(f"{self._host} did not answer as an image registry does. Check the image's name.")

    def _denied(self) -> Denied:
        way = f"`docker login {self._host}` or `apptainer registry login -u USER docker://{self._host}`"
        if _is_ngc(self._reference.registry):
            way += ", or set NGC_API_KEY"
        whom = "your login" if login(self._reference.registry) else "anonymous users"
        return Denied(f"{self._host} does not show {self._path} to {whom}. Check the name, and run {way}.")
