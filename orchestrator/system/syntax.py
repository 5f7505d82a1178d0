"""Parse Python source, from any thread."""

import ast
import gc
import threading
import warnings

_PARSING = threading.Lock()


def syntax_tree(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree of a file, or None if this Python cannot read it."""
    # Early releases of Python 3.11 and 3.12 raise SystemError if one parse starts while another builds its tree
    # (CPython gh-106905). Only a garbage collection lets other code run in the middle, so it has to wait.
    with _PARSING, warnings.catch_warnings(action="ignore"):
        collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        finally:
            if collecting:
                gc.enable()
