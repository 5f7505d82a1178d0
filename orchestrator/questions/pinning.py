"""Which few packages have to be pinned, and where, for an environment to pass all that another did?

A blame names the culprits. This turns its way out into pins that a resolver accepts beside the project's own
requirements, so that they can go into a lock or a pyproject.toml.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock
from orchestrator.model.observation import any_failure
from orchestrator.model.oracle import build_symptom, judge, symptoms_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.questions.blame import between_environments
from orchestrator.questions.core.cells import releases_in
from orchestrator.questions.core.context import Context, Inquiry
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.workaround import put_back
from orchestrator.questions.locate.builds import pin_of
from orchestrator.questions.sides.rebuild import Rebuilt
from orchestrator.search.repeats import PROOF


@dataclass(frozen=True)
class Pinning:
    """Runs of one cell with some of its packages pinned, always with the whole suite."""

    context: Context
    base: Cell
    baseline: TrialResult
    """A run that passed. Each of its tests has to pass again."""
    fits: Callable[[Lock], bool] = lambda lock: True
    """Whether a set may be used at all. A pin replaces the constraints on its package, so they cannot say that."""

    @cached_property
    def inquiry(self) -> Inquiry:
        return inquiry_since(
            self.context, self.baseline, Scope(keep_going=self.baseline.observation.ran_tests)
        )

    @property
    def unpinned(self) -> dict[str, str]:
        lock = self.context.lab.resolve(self.base).lock
        return releases_in(lock) if lock else {}

    def cell(self, pins: Mapping[str, str]) -> Cell:
        return replace(self.base, values={**self.base.values, **pins})

    def resolves(self, pins: Mapping[str, str]) -> bool:
        resolved = self.context.lab.resolve(self.cell(pins))
        return resolved.lock is not None and not resolved.refusal and self.fits(resolved.lock)

    def passing(
        self, pins: Mapping[str, str], beside: TrialResult | None = None
    ) -> Planning[TrialResult | None]:
        """Return a run with these pins, if it passes. A failure has to be proved `beside` a run that passed."""
        if not self.resolves(pins):
            return None
        result = yield from self.inquiry.run(label_of(pins), self.cell(pins), Phase.WAY_OUT)
        if beside and self.inquiry.mark(result) is Mark.BAD:
            result = (yield from proved(self.inquiry, label_of(pins), result, beside)) or result
        return result if self.inquiry.passes(result) else None


@dataclass(frozen=True)
class Pinned:
    pins: dict[str, str]
    passing: TrialResult | None
    """The run with the pins. None if no pins were found that pass."""
    blame: Investigation | None
    """None if nothing failed, and tests were only skipped."""


def inquiry_since(context: Context, baseline: TrialResult, whole: Scope) -> Inquiry:
    """Return an inquiry in which a run is good only if it passes all that the baseline did."""
    return Inquiry(context, any_failure(baseline.observation, baseline.cell.case.expect), whole)


def proved(
    inquiry: Inquiry, label: str, failing: TrialResult, passing: TrialResult
) -> Planning[TrialResult | None]:
    """Run a cell that has failed by turns with one that passes, for an inquiry about any failure.

    Return a run of it that passes after all, or one whose failure is proved, or else None.
    """
    context, seen = inquiry.context, failing.observation
    build = build_symptom(seen)
    claims = [(label, failing.cell, Mark.BAD), ("control", passing.cell, Mark.GOOD)]
    shown = [build] if build else symptoms_of(seen, failing.cell.case.expect)
    new = [symptom for symptom in shown if judge(symptom, passing.observation).mark is Mark.GOOD]
    # One test is quicker to run, and the whole suite decides if that one does not fail again.
    for symptom in (*new[:1], inquiry.symptom):
        assert symptom
        only = (symptom.check,) if symptom.check else ()
        about = Inquiry(context, symptom, inquiry.whole, only, one_pass_will_do=True)
        holds = yield from about.confirm(claims, PROOF * (2 if context.comes_and_goes(symptom) else 1))
        runs = [run for run in about.results if run.cell == failing.cell and run.is_whole]
        if passed := next(filter(inquiry.passes, runs), None):
            return passed
        if holds:
            return (
                failing
                if new and symptom is new[0]
                else next(run for run in runs if about.mark(run) is Mark.BAD)
            )
    return None


def label_of(pins: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in pins.items()) or "nothing pinned"


def fewest_pins(pinning: Pinning, unpinned: TrialResult) -> Planning[Pinned]:
    """Pin as few packages as will make a cell pass. `unpinned` is its run without any."""
    context, good = pinning.context, pinning.baseline
    before, after = releases_in(good.lock), pinning.unpinned
    blame, pins = None, {}
    if unpinned.observation.outcome is not Outcome.PASS:
        blame = yield from between_environments(context, Rebuilt.of(good.cell), Rebuilt.of(pinning.base))
    causes = blame.answers if blame else []
    for cause in (cause for cause in causes if cause.symptoms[0].build):
        # A lock cannot pin a build tool, so the package that it broke stays where it was.
        built, (name, version) = cause.culprits[0].culprit.builds, pin_of(cause)
        pins[built or name] = before.get(built, "") if built else version
    if blame and blame.mended:
        pins |= releases_in(blame.mended.lock)
    pins = {
        name: version for name, version in pins.items() if version and after.get(name, version) != version
    }
    culprits = [
        traced.culprit.name for cause in causes if not cause.symptoms[0].build for traced in cause.culprits
    ]
    if not (result := (yield from pinning.passing(pins))):
        moved = [name for name in before if after.get(name, before[name]) != before[name]]
        order = [name for name in dict.fromkeys([*culprits, *pins, *moved]) if name in moved]

        def as_before(names: frozenset[str]) -> dict[str, str]:
            return {name: before[name] for name in order if name in names}

        context.tell(Message.PUTTING_MORE_BACK() if blame else Message.SEEKING_SKIPS())
        needed, result = yield from put_back(order, lambda names: pinning.passing(as_before(names)))
        pins = as_before(needed)
    for name in [name for name in pins if name not in culprits] if result else ():
        fewer = {other: version for other, version in pins.items() if other != name}
        if also := (yield from pinning.passing(fewer, beside=result)):
            pins, result = fewer, also
    return Pinned(pins, result, blame)
