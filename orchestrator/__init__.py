"""firstbad: find the first version that breaks your code.

The names here are the Python API. They load on first use, so that the command line starts quickly.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would delay the command's signal handlers
if TYPE_CHECKING:
    from orchestrator.api.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__" or (not name.startswith("_") and name in __getattr__("__all__")):
            return getattr(import_module("orchestrator.api.public"), name)
        raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
