"""List the only environment variables that probes and builds inherit from the user's shell."""

import netrc
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import translate
from pathlib import Path

from orchestrator.model.addresses import passwords_in, with_login
from orchestrator.model.plain import digest
from orchestrator.model.secrets import Secrets

NETWORK = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
HUB = ("HF_*", "HUGGINGFACE_*", "HUGGING_FACE_*", "TRANSFORMERS_CACHE", "TRANSFORMERS_OFFLINE", "TORCH_HOME")
ARCHITECTURES = ("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")
TOOLS = (
    *("CC", "CXX", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER", "LANG", "LC_ALL", "LC_CTYPE", "TZ"),
    *("ROCM_HOME", "ROCM_PATH", "HSA_OVERRIDE_GFX_VERSION", *ARCHITECTURES),
)
DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
IDENTITY = ("USER", "LOGNAME")
LIBRARY_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "PYTHONPATH")
"""Probes do not inherit these, but a bisection tries them before it reports that nothing fails."""

_SECRET = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)$")


def inherited(*patterns: str) -> dict[str, str]:
    wanted = re.compile("|".join(map(translate, patterns)))
    return {name: os.environ[name] for name in os.environ if wanted.fullmatch(name)}


def secrets() -> dict[str, str]:
    """Return the tokens and passwords that a probe has without being given them."""
    found = secrets_among(inherited(*HUB, *NETWORK)) | Secrets(netrc_passwords()).distinct.values
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    with suppress(OSError, ValueError):
        saved = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token")).expanduser()
        found["saved_hub_token"] = saved.read_text()
    return found


def netrc_passwords() -> dict[str, str]:
    try:
        hosts = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, ValueError, netrc.NetrcParseError):
        return {}
    return passwords_in(
        {
            f"netrc{number}": with_login("https://host", user, password or "")
            for number, (user, _, password) in enumerate(hosts.values())
        }
    )


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the values that are tokens or passwords by their names, and the passwords in addresses."""
    named = {name: value for name, value in variables.items() if _SECRET.search(name)}
    return named | passwords_in(variables)


def settings() -> str:
    """Hash the inherited variables that can change a result."""
    return digest(
        {name: value for name, value in inherited(*HUB, *TOOLS).items() if not _SECRET.search(name)}
    )


def search_path() -> str:
    """Return the user's PATH without the folders of their venvs and shims."""
    folders = [
        folder
        for folder in os.environ.get("PATH", os.defpath).split(os.pathsep)
        if Path(folder).is_absolute()
        and Path(folder).name != "shims"
        and not os.path.exists(Path(folder).parent / "pyvenv.cfg")  # noqa: PTH110 (Path raises if unreadable)
    ]
    return os.pathsep.join(dict.fromkeys(folders))
