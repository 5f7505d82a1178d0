"""A probe shares the user's downloaded models, and nothing that a library has computed from them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.probe.private_data import listing, mirror

_DOWNLOADS = ("hub", "xet", "transformers", "diffusers")
"""These folders of HF_HOME hold files as the hub serves them, which are the same for every version."""
_COMPUTED = {
    "datasets": "HF_DATASETS_CACHE",
    "modules": "HF_MODULES_CACHE",
    "assets": "HF_ASSETS_CACHE",
    "metrics": "HF_METRICS_CACHE",
    "evaluate": "HF_EVALUATE_CACHE",
}
_OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_EVALUATE_OFFLINE")


def users_folders() -> dict[str, str]:
    """HOME is fresh, so the model caches have to be named."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    defaults = {"HF_HOME": caches / "huggingface", "TORCH_HOME": caches / "torch"}
    return {
        name: str(Path(os.environ.get(name) or folder).expanduser().absolute())
        for name, folder in defaults.items()
    }


def with_own_home(
    variables: Mapping[str, str], given: Mapping[str, str], home: Path, *, downloads: bool
) -> dict[str, str]:
    """Make the probe's own HF_HOME, and return the variables that lead to it.

    A folder for computed files that the case names itself, in `given`, is left as it is.
    The user gets no new HF_HOME, unless they name one or the probe has the library that `downloads`.
    """
    users = Path(variables["HF_HOME"])
    if not users.is_absolute():
        return dict(variables)
    home.mkdir()
    names: list[str] = []
    with suppress(OSError):
        (users / "hub").mkdir(parents=downloads or "HF_HOME" in {*os.environ, *given}, exist_ok=True)
    with suppress(OSError):
        names = [path.name for path in users.iterdir() if path.name not in _COMPUTED]
    for name in names:
        mirror(users / name, home / name, {} if name in _DOWNLOADS else listing(users / name))
    own = {**variables, "HF_HOME": str(home)}
    # Without the network, the datasets that the user has prepared are the only ones to be had.
    offline = any(variables.get(name, "").upper() in ("1", "ON", "YES", "TRUE") for name in _OFFLINE)
    for name, variable in _COMPUTED.items():
        if variable not in given and name != "modules":
            prepared = Path(own.pop(variable, "") or users / name)
            if offline and prepared.is_dir():
                mirror(prepared, home / name, listing(prepared))
    return own
