"""Work out which stored matrix the user means."""

from pathlib import Path

from orchestrator.model.errors import BadInput, nearest
from orchestrator.spec.matrix import find_matrix, name_in
from orchestrator.store.store import Store


def matrix_name(store: Store, given: str | Path) -> str:
    """Return a stored matrix's name, given that name or anything that `firstbad run` accepts."""
    known, name = store.matrices(), str(given)
    if name not in known:
        try:
            name = name_in(find_matrix(given))
        except BadInput:
            if Path(given).suffix == ".toml":
                raise
    if name not in known:
        others = f" It has: {', '.join(known)}." if known else " Use `firstbad run` first."
        raise BadInput(f"The store has no run of a matrix called {name}.{nearest(name, known) or others}")
    return name
