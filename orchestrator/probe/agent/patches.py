"""Patches put wrappers around methods for the length of a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

__unittest = True  # unittest leaves the frames of such modules out of its tracebacks.


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Have a method of a class or an object call `wrapper`, with the original as its first argument."""
        original = getattr(owner, name, None)
        if original is None:
            return

        def method(*arguments: Any, **options: Any) -> Any:
            return wrapper(original, *arguments, **options)

        self._made.append((owner, name, vars(owner).get(name)))
        setattr(owner, name, method)

    def undo(self) -> None:
        while self._made:
            owner, name, own = self._made.pop()
            if own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own)
