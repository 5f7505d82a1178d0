"""List and hash firstbad's own source, which must be the same on every worker."""

from functools import cache
from pathlib import Path

from orchestrator.model import plain
from orchestrator.system import folders
from orchestrator.system.snapshots import file_hash

PACKAGE = Path(__file__).parents[2]


def files() -> dict[str, Path]:
    """Return the files that a worker needs, keyed by their paths in site-packages."""
    found = (path for path in sorted(PACKAGE.rglob("*.py")) if not path.is_relative_to(PACKAGE / "shipped"))
    source = {path.relative_to(PACKAGE.parent).as_posix(): path for path in found}
    recipes = folders.shipped("Dockerfiles").glob("*.Dockerfile")
    return source | {f"orchestrator/shipped/Dockerfiles/{path.name}": path for path in recipes}


@cache
def digest() -> str:
    return plain.digest({name: file_hash(path) for name, path in files().items()})
