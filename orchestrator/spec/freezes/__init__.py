"""Read descriptions of an environment: freezes, locks, pasted reports and environment folders."""

from orchestrator.spec.freezes.freeze import Asked, Freeze, Origin
from orchestrator.spec.freezes.reading import parse_freeze, read_freeze

__all__ = ["Asked", "Freeze", "Origin", "parse_freeze", "read_freeze"]
