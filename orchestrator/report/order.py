"""Which of an axis's values is the older."""

from collections.abc import Iterable

from packaging.version import Version

from orchestrator.model.cell import ABSENT
from orchestrator.model.versions import is_version


def oldest_first(values: Iterable[str]) -> tuple[str, ...]:
    """`none`, then versions by PEP 440, then the rest (commits, images, names) as they were given."""
    distinct = list(dict.fromkeys(values))
    absent = [value for value in distinct if value == ABSENT]
    versions = sorted(filter(is_version, distinct), key=Version)
    others = [value for value in distinct if value != ABSENT and not is_version(value)]
    return (*absent, *versions, *others)
