"""The settings of a project's `[tool.uv]` for source builds. uv is handed them as they are, wherever it can be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.model.requirement import name_of

_EXTRA = "extra-build-dependencies"
_FOR_RESOLVING = ("dependency-metadata", "no-binary", "no-binary-package", "no-build-package")
_FOR_EACH = (_EXTRA, "extra-build-variables", "config-settings-package")
_UNISOLATED = ("no-build-isolation", "no-build-isolation-package")
KEYS = (*_FOR_RESOLVING, *_FOR_EACH, *_UNISOLATED, "config-settings")


@dataclass(frozen=True)
class BuildSettings:
    tables: dict[str, Any] = field(default_factory=dict)

    @property
    def for_resolving(self) -> dict[str, Any]:
        """Return the settings with which to read a source's metadata, when there is no environment to build in."""
        return {key: value for key, value in self.tables.items() if key not in _UNISOLATED}

    def for_building(self, name: str) -> dict[str, Any]:
        """Return the settings that bear on one package's build."""
        keys = [key for key in _FOR_EACH if key != _EXTRA or not self.needs_environment(name)]
        own = {key: {name: value} for key in keys if (value := self._of(name, key))}
        return own | {key: self.tables[key] for key in self.tables.keys() & {"config-settings"}}

    def needs_environment(self, name: str) -> bool:
        """Return whether a package is to be built against the others that are installed with it."""
        is_named = name in set(map(canonicalize_name, self.tables.get("no-build-isolation-package", ())))
        matches = any(isinstance(need, dict) and need.get("match-runtime") for need in self._of(name, _EXTRA))
        return is_named or matches or bool(self.tables.get("no-build-isolation"))

    def extra_requirements(self, name: str, installed: Mapping[str, str]) -> Iterator[str]:
        for need in self._of(name, _EXTRA):
            if isinstance(need, str):
                yield need
            elif need.get("match-runtime") and (other := name_of(need["requirement"]) or "") in installed:
                yield f"{other}=={installed[other]}"
            else:
                yield need["requirement"]

    def _of(self, name: str, key: str) -> Any:
        table = self.tables.get(key, {})
        return next((value for other, value in table.items() if canonicalize_name(other) == name), ())
