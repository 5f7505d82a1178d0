"""Naming what is in the store."""

from orchestrator.model.errors import BadInput, nearest
from orchestrator.spec import tables
from orchestrator.spec.matrix import find_matrix
from orchestrator.spec.text import read_text
from orchestrator.store.store import Store


def matrix_name(store: Store, given: str) -> str:
    """From a name or a spec file. Its cases need not exist any more."""
    known = store.matrices()
    name = given
    if given not in known and (given.endswith(".toml") or "/" in given):
        path = find_matrix(given)
        name = str(tables.parse(read_text(path), given).get("name") or path.stem)
    if name not in known:
        others = nearest(name, known) or (
            f" It has: {', '.join(known)}." if known else " Use `firstbad run` first."
        )
        raise BadInput(f"The store has no run of a matrix called {name}.{others}")
    return name
