"""Decide which of the host's memory and files a container gets, whichever engine runs it."""

import os
from collections.abc import Mapping
from pathlib import Path

from orchestrator.model.size import read_size

NGC_ULIMITS = {"memlock": -1, "stack": 67108864}
_READ = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "NETRC", "HF_TOKEN_PATH"),
)
_WRITTEN = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE"),
    *("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME"),
)


def memory() -> int | None:
    setting = os.environ.get("FIRSTBAD_CONTAINER_MEMORY")
    return read_size(setting, "FIRSTBAD_CONTAINER_MEMORY") if setting else None


def host_mounts(variables: Mapping[str, str]) -> tuple[dict[str, str], dict[Path, Path], list[Path]]:
    """Find the certificates and model caches that the variables name on the host.

    Return the variables as the container needs them, the read-only mounts, and the writable folders.
    """
    moved, read, written = dict(variables), {}, []
    for name, path in ((name, Path(value)) for name, value in variables.items() if value.startswith("/")):
        if name in _READ and os.access(path, os.R_OK):
            # Not at the same path, where it would hide the image's own.
            moved[name] = f"/firstbad-host/{name.lower()}"
            read[Path(moved[name])] = path
        elif name in _WRITTEN:
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError:
                continue
            written.append(path)
    return moved, read, written
