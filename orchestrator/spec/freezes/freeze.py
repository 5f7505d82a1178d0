"""Define the result of reading a description of an environment."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Freeze:
    format: str
    """This names the recognised format, in words for the user."""
    pins: dict[str, str] = field(default_factory=dict)
    """These versions can be installed from an index. Names are canonical, and versions have no local part."""
    local: dict[str, str] = field(default_factory=dict)
    """These versions have a local part, such as 1.0+corp, so only a private index can have them."""
    loose: tuple[str, ...] = ()
    """These requirements are not exact pins: they have ranges, extras, URLs or absolute paths."""
    complete: bool = False
    """This is true if every package of the environment is listed. For a bare list of pins it is a guess."""
    python: str | None = None
    requires_python: str | None = None
    assumed_python: str | None = None
    """Markers were evaluated for this Python, because they needed one and none was given."""
    cuda: str | None = None
    """This is the build of torch, such as `cpu`, `cu121` or `rocm6.2`."""
    variables: dict[str, str] = field(default_factory=dict)
    wheels: dict[str, str] = field(default_factory=dict)
    """This maps a pinned package to its wheel's file name, where that is known."""
    interpreter: Path | None = None
    unavailable: dict[str, str] = field(default_factory=dict)
    """This maps each installed package that no index can supply to the reason."""
    not_understood: tuple[str, ...] = ()
