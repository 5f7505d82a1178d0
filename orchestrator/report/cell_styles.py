"""Every format takes a cell's symbol, label and failure letter from here."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from string import ascii_uppercase

from orchestrator.matrix.compare import Shift
from orchestrator.model.outcome import Outcome
from orchestrator.model.run import Entry
from orchestrator.model.signature import Signature, in_a_line


class State(Enum):
    """States run from the most severe to the least. A square that covers several cells shows the most severe."""

    FAIL = "fail", "✕", "❌", "fails", "failing"
    FLAKY = "flaky", "≈", "🔶", "flaky", "flaky"
    KNOWN = "known", "⊗", "⭕", "known failure", "failing as declared"
    ERROR = "error", "!", "⚠️", "error on our side", "in error"
    UNINSTALLABLE = "uninstallable", "⊘", "🚫", "cannot be installed", "uninstallable"
    SKIP = "skip", "»", "⏩", "skipped", "skipped"
    NOT_RUN = "not-run", "?", "❔", "not run", "not run"
    PASS = "pass", "✓", "✅", "passes", "passing"

    def __init__(self, key: str, glyph: str, emoji: str, label: str, plural: str) -> None:
        self.key, self.glyph, self.emoji, self.label, self.plural = key, glyph, emoji, label, plural


SEVERITY = {state: rank for rank, state in enumerate(State)}
READING_ORDER = (State.PASS, *(state for state in State if state is not State.PASS))
_BY_OUTCOME = {outcome: State[outcome.name] for outcome in Outcome}


@dataclass(frozen=True)
class CellStyle:
    """All that decides how one cell is drawn."""

    state: State
    signature: Signature | None = None
    overridden: bool = False
    stale: bool = False


@dataclass(frozen=True)
class Failure:
    """A signature, and the letter that stands for it throughout a report."""

    letter: str
    mark: str
    text: str
    tests: tuple[str, ...]
    printed: str = field(default="", compare=False)

    @property
    def in_full(self) -> str:
        """Return the error as it was printed, if its line leaves some of it out."""
        printed = self.printed.strip()
        return printed if len(printed) > len(self.text) else ""


def one_for_all(quotes: Iterable[str]) -> str:
    """Return one line for cells that fail in one way, though each may print its own numbers."""
    first, *others = dict.fromkeys(quotes)
    return f"{first} (the numbers vary by cell)" if others else first


class Legend:
    """A legend assigns letters to signatures, in the order in which they are first looked up."""

    def __init__(self, entries: Iterable[Entry] = (), new: Iterable[Shift] = ()) -> None:
        """The text for a suite among `entries` quotes a test that is `new`, or else one that is not declared."""
        self._known: dict[str | None, set[str]] = {}
        self._alike: dict[tuple[str, tuple[str, ...]], list[Signature]] = defaultdict(list)
        for entry in entries:
            if failure := entry.failure:
                self._alike[failure.text, failure.tests].append(failure)
            if entry.declared_tests:
                self._known[entry.mark] = set(entry.declared_tests)
        self._known |= {
            shift.after.mark: set(failure.tests) - shift.new
            for shift in new
            if (failure := shift.after.failure) and not shift.new.issuperset(failure.tests)
        }
        self._failures: dict[tuple[str, tuple[str, ...]], Failure] = {}

    def __getitem__(self, signature: Signature) -> Failure:
        key = signature.text, signature.tests
        if key not in self._failures:
            lap, place = divmod(len(self._failures), len(ascii_uppercase))
            letter = f"{ascii_uppercase[place]}{lap + 1 if lap else ''}"
            text = one_for_all(map(self.quote, dict.fromkeys([signature, *self._alike[key]])))
            self._failures[key] = Failure(letter, signature.mark, text, signature.tests, signature.printed)
        return self._failures[key]

    def quote(self, signature: Signature) -> str:
        """Return one run's failure in a line, with that run's own numbers."""
        if signature.tests and (known := self._known.get(signature.mark)):
            return in_a_line(signature.quoted(sorted(signature.tests, key=known.__contains__)))
        return signature.quote

    def own(self, signature: Signature) -> Failure:
        """Return a failure with its letter, and with the words of this one run."""
        return replace(self[signature], text=self.quote(signature), printed=signature.printed)

    def letter(self, signature: Signature | None) -> str:
        return self[signature].letter if signature else ""

    def among(self, entries: Iterable[Entry]) -> list[Failure]:
        """Return the failures of these cells, in the order of their letters."""
        present = {self[signature] for entry in entries if (signature := entry.failure)}
        return [failure for failure in self._failures.values() if failure in present]


def state(entry: Entry) -> State:
    if entry.probe is None:
        return State.NOT_RUN
    if entry.flaky and entry.probe.outcome.measured:
        return State.FLAKY
    return State.KNOWN if entry.known else _BY_OUTCOME[entry.probe.outcome]


def cell_style(entry: Entry) -> CellStyle:
    probe = entry.probe
    return CellStyle(
        state(entry), entry.failure, bool(probe and probe.lock and probe.lock.overridden), entry.stale
    )


def tally(entries: Iterable[Entry]) -> dict[State, int]:
    """Count the cells in each state that occurs. Passes come first."""
    counts = Counter(map(state, entries))
    return {kind: counts[kind] for kind in READING_ORDER if counts[kind]}
