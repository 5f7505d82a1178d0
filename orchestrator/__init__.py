"""firstbad: find the first version that breaks your code.

The names here are the Python API. They load on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.jobs.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_") or name not in (api := import_module("orchestrator.jobs.api")).__all__:
            raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
        return getattr(api, name)
