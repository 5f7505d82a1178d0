"""Sort an axis's values by age."""

from collections.abc import Iterable

from packaging.version import Version

from orchestrator.model.cell import ABSENT
from orchestrator.model.versions import is_version


def oldest_first(values: Iterable[str]) -> tuple[str, ...]:
    """Put `none` first, then versions in PEP 440 order, then the rest (commits, images, names) as they were given."""
    distinct = list(dict.fromkeys(values))
    absent = [value for value in distinct if value == ABSENT]
    versions = sorted(filter(is_version, distinct), key=Version)
    others = [value for value in distinct if value != ABSENT and not is_version(value)]
    return (*absent, *versions, *others)
