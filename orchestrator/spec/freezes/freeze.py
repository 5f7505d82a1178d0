"""What a description says of an environment."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Freeze:
    format: str
    """What was recognised, in words for the user."""
    pins: dict[str, str] = field(default_factory=dict)
    """What can be installed from an index, by canonical name. No version has a local part."""
    loose: tuple[str, ...] = ()
    """Requirements that are not exact pins: ranges, extras, addresses and absolute paths."""
    complete: bool = False
    """Whether every package of the environment is listed. For a bare list of pins this is a guess."""
    python: str | None = None
    requires_python: str | None = None
    assumed_python: str | None = None
    """The Python for which markers were decided, if they depend on one and none was given or stated."""
    cuda: str | None = None
    """The build of torch, such as `cpu`, `cu121` or `rocm6.2`."""
    variables: dict[str, str] = field(default_factory=dict)
    wheels: dict[str, str] = field(default_factory=dict)
    """The file name of a pin, where it is known."""
    interpreter: Path | None = None
    unavailable: dict[str, str] = field(default_factory=dict)
    """What was installed but cannot come from an index, with the reason."""
    not_understood: tuple[str, ...] = ()
