"""These types say which releases of its dependencies a project really works with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tested:
    """This is what came of one release."""

    version: str
    text: str = ""
    """This is the error, or the reason why it could not be tested. For a pass, it says what that needed."""
    python: str = ""
    probe: str | None = None


@dataclass(frozen=True)
class Bound:
    name: str
    declared: str
    """This is the project's range, such as `>=1.2,<2`. It is empty if the project allows any release."""
    passing: tuple[Tested, ...] = ()
    failing: tuple[Tested, ...] = ()
    untested: tuple[Tested, ...] = ()
    """These could not be installed or judged. Each of the three lists has the oldest first."""
    not_run: tuple[str, ...] = ()
    """These lie between the oldest and the newest that pass."""
    untrue: tuple[str, ...] = ()
    """The declared range allows these releases, and they fail."""
    corrected: str | None = None
    """This is the declared range without them."""

    @property
    def oldest_passing(self) -> str | None:
        return self.passing[0].version if self.passing else None

    @property
    def newest_passing(self) -> str | None:
        return self.passing[-1].version if self.passing else None

    @property
    def holds(self) -> bool:
        return not self.untrue
