"""Locating a cause among packages: which differences between two locks cause a symptom, from which release on?"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from orchestrator.model.cell import TOOL, VARIABLE, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import Culprit, Mark, Verdict
from orchestrator.model.lock import Lock
from orchestrator.model.oracle import judge
from orchestrator.model.signature import Signature
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.versions import as_version
from orchestrator.questions.core.cells import loosened, releases_in
from orchestrator.questions.core.context import Context, Inquiry, Mode, StartAgain
from orchestrator.questions.core.investigation import Bisection, Cause, Investigation, Traced, Workaround
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.mixes import Mixes
from orchestrator.questions.core.pipeline import Locator, behave_alike
from orchestrator.questions.core.workaround import as_pins, moved_back
from orchestrator.questions.locate.builds import tools_of
from orchestrator.questions.locate.line import Costs
from orchestrator.questions.locate.mix_search import MixSearch
from orchestrator.questions.locate.releases import AS_GIVEN, Search, first_bad_value
from orchestrator.questions.locate.remedies import with_remedies
from orchestrator.search.minimise import Minimal
from orchestrator.search.plan import Ask, Reason

MOST_DROPPERS = 3
"""If more packages than this have all dropped one dependency, its absence is the culprit."""


@dataclass
class Packages(Locator):
    context: Context
    mixes: Mixes
    _on_the_way_back: dict[object, Mixes] = field(default_factory=dict)
    _moved_back: Sequence[str] = ()

    def locate(self, inquiry: Inquiry, failing: TrialResult) -> Planning[Cause]:
        good, bad = self.mixes.ends
        if failing is bad:
            return which_packages(inquiry, self.mixes)
        mixes = Mixes(self.context, good, failing, self._moved_back)
        return which_packages(inquiry, self._on_the_way_back.setdefault(failing.environment, mixes))

    def differ(self, good: TrialResult, failing: TrialResult) -> bool:
        return good.environment != failing.environment

    def step_back(self, causes: Sequence[Cause]) -> Iterable[Trial]:
        self._moved_back = [traced.culprit.name for cause in reversed(causes) for traced in cause.culprits]
        return map(Trial, moved_back(self.context, self.mixes, causes))

    def is_at_bad_end(self, cause: Cause) -> bool:
        culprits = (traced.culprit for traced in cause.culprits)
        return all(
            self.mixes.differences.get(culprit.name) == replace(culprit, first_bad=None)
            for culprit in culprits
        )

    def workaround(self, context: Context, found: Investigation) -> Planning[Workaround]:
        assert found.ends
        inquiry = Inquiry(context, found.answers[0].symptoms[0], found.whole)
        if found.mended:
            # What is advised has to pass today, and after all else.
            yield from inquiry.run("way out", found.mended.cell, Phase.CONFIRM, 1)
        back = yield from as_pins(
            context, found, self.mixes, lambda: MixSearch(inquiry, self.mixes).guessed()
        )
        return (yield from with_remedies(context, replace(found, workaround=back), found.ends.bad)).workaround


def which_packages(inquiry: Inquiry, mixes: Mixes) -> Planning[Cause]:
    """Shrink the differences to the culprits, and then bisect the releases of each."""
    search = MixSearch(inquiry, mixes)
    if inquiry.mode is Mode.NOISY:
        return (yield from _weighed(search))
    if inquiry.mark(mixes.ends[0]) is Mark.UNKNOWN:
        seen = inquiry.symptom, mixes.ends[0].observation
        return _no_answer(search, Message.END_UNJUDGED(end="good environment", seen=seen))
    minimal = yield from search.smallest((yield from search.ranked()), mixes.close)
    mix, groups = minimal.items, minimal.culprits
    if search.errored and not (groups and all(len(group) == 1 for group in groups)):
        return _no_answer(search, Message.ERROR(), incomplete=True)
    if not groups:
        return (yield from _untangled(search, mix))
    parts = []
    for group in groups:
        others = [name for other in groups if other != group for name in other]
        parts.append((yield from _trace(search, mix, group, others)))
    if inquiry.context.mode(search.symptom.check) is Mode.NOISY:
        raise StartAgain  # A bisection has found the check flaky, so the single runs of the mixes show nothing.
    # A bisection has confirmed its own pair. The other culprits rest on single runs so far.
    unproven = [group for group, part in zip(groups, parts, strict=True) if not part.culprits[0].alone]
    if unproven and not (yield from search.confirm(mix, map(mix.difference, unproven))):
        if not search.errored:
            inquiry.context.start_over()
        reason = Message.ERROR() if search.errored else Message.DIFFERENT_RESULTS()
        return _no_answer(search, reason, incomplete=search.errored)
    return _joined(search, minimal, parts)


def with_other_release(context: Context, found: Investigation) -> Planning[Investigation]:
    """Find the first bad release of a culprit that only moved along with the axis of a bisection."""
    lead, other = found.lead, found.lead.other_culprit
    assert lead.search
    inquiry = Inquiry(context, lead.search.conclusion.symptom, found.whole)
    if not other or other.first_bad or inquiry.mode is Mode.NOISY:
        return found
    blamed = yield from which_packages(inquiry, Mixes(context, *lead.pairs[0]))
    # The other tests shared the lead's pair, and may yet part from it between those two.
    first, *others = lead.symptoms
    alike = behave_alike(context, lead.search.conclusion.symptom, others, inquiry.results)
    if rest := tuple(symptom for symptom in others if symptom not in alike):
        found = replace(found, causes=(lead, replace(lead, symptoms=rest), *found.causes[1:]))
        lead = replace(lead, symptoms=(first, *alike))
    traced = next((traced for traced in blamed.culprits if traced.culprit.name == other.name), None)
    if not traced:
        return found.with_lead(lead)
    lead = replace(lead, culprits=(replace(lead.culprits[0], culprit=traced.culprit, drops=traced.drops),))
    return found.with_lead(lead.noted(*blamed.notes) if traced.drops else lead)


def _no_answer(search: MixSearch, reason: Note, *, incomplete: bool = False) -> Cause:
    return Cause((search.symptom,), Verdict.INCONCLUSIVE, reason, incomplete=incomplete)


def _untangled(search: MixSearch, mix: frozenset[str]) -> Planning[Cause]:
    """Seek the culprit among packages that break whenever they are mixed. The releases of one time fit together."""
    part = yield from _trace(search, mix, tuple(name for name in search.guessed() if name in mix), ())
    if not (part.answered and (traced := part.culprits[0]).culprit.first_bad):
        return _no_answer(search, Message.NO_MIX_JUDGED(names=mix), incomplete=part.incomplete)
    name = traced.culprit.name
    return _joined(search, Minimal(((name,),), tuple(mix - {name}), ()), [replace(part, notes=())])


def _weighed(search: MixSearch) -> Planning[Cause]:
    weighed = yield from search.weigh(search.guessed(), search.mixes.close)
    conclusion = weighed.conclusion
    if not weighed.minimal.culprits:
        reason = Message.ERROR() if conclusion.reason is Reason.ERROR else Message.FLAKY_WITHOUT_CULPRIT()
        return _no_answer(search, reason, incomplete=conclusion.incomplete)
    mix, group = weighed.mix, weighed.minimal.culprits[0]
    part = yield from _trace(search, mix, group, ())
    if not (
        part.answered
        and (part.culprits[0].alone or (yield from search.confirm(mix, [mix.difference(group)])))
    ):
        # Those runs are new evidence, and they do not bear the package out.
        return _no_answer(search, Message.FLAKY_WITHOUT_CULPRIT(), incomplete=part.incomplete)
    assert conclusion.confidence is not None
    return replace(
        _joined(search, weighed.minimal, [part]), confidence=conclusion.confidence * (part.confidence or 1)
    )


def _joined(search: MixSearch, minimal: Minimal[str], parts: Sequence[Cause]) -> Cause:
    """Join what was found of each group of the smallest failing mix."""
    culprits = tuple(traced for part in parts for traced in part.culprits)
    names = [name for traced in culprits for name in (traced.drops or traced.culprit.name, *traced.rivals)]
    notes = [
        note for part in parts for note in (*part.notes, *_origin(search.mixes, part.culprits[0].culprit))
    ]
    if minimal.unclear:
        notes.append(Message.MAY_BE_CULPRITS(names=minimal.unclear))
    # Of packages that only move together, the one that is named is a guess until a release bears it out.
    guessed = any(
        len(group) > 1 and not part.culprits[0].culprit.first_bad
        for group, part in zip(minimal.culprits, parts, strict=True)
    )
    first = next((traced for traced in culprits if not traced.rivals), None)
    return Cause(
        (search.symptom,),
        Verdict.RANGE if minimal.unclear or guessed else Verdict.FOUND,
        culprits=culprits,
        companions=tuple(sorted(minimal.items.difference(names, minimal.unclear))),
        last_good=first.passing if first else None,
        first_bad=first.culprit.first_bad if first else None,
        incomplete=any(part.incomplete for part in parts)
        or (search.errored and len(minimal.items) > len(names)),
        notes=tuple(notes),
    )


def _origin(mixes: Mixes, culprit: Culprit) -> list[Note]:
    """Say why a package came, went or went back, as nobody may have asked for that."""
    if culprit.good is not None and culprit.bad is not None:
        old, new, versions = as_version(culprit.good), as_version(culprit.bad), mixes.locks[1].versions
        unmet = [
            f"{need.name}{need.specifier}"
            for need in (mixes.needs[0].required.get(culprit.name, ()) if old and new and new < old else ())
            if (has := as_version(versions.get(canonicalize_name(need.name), "")))
            and not need.specifier.contains(has, prereleases=True)
        ]
        return [Message.HELD_DOWN(name=culprit.name, version=culprit.good, needs=unmet)] if unmet else []
    before, after = (
        [f"{owner} {lock.versions[owner]}" for owner in owners]
        for owners, lock in zip(mixes.dependants(culprit.name), mixes.locks, strict=True)
    )
    if culprit.bad is None and before and not after:
        return [Message.NO_LONGER_REQUIRED(name=culprit.name, owners=before)]
    if culprit.good is None and after:
        return [Message.NEWLY_REQUIRED(name=culprit.name, owners=after)]
    return []


def _trace(
    search: MixSearch, mix: frozenset[str], group: tuple[str, ...], others: Collection[str]
) -> Planning[Cause]:
    """Find the first bad release within a group that moves together. The `others` culprits stay as they are.

    The answer is inconclusive if the culprit has releases, and they show no boundary.
    """
    mixes, tied, name = search.mixes, len(group) > 1, search.leader(group)
    if not tied and (dropped := (yield from _who_dropped(search, mix, name, others))):
        return dropped
    release = yield from _bisect(search, mix, name, others, tied=tied)
    # Two neighbouring releases can often be crossed where the far ends could not.
    if release and release.other_culprit and release.other_culprit.name in group:
        name = release.other_culprit.name
        release = yield from _bisect(search, mix, name, others, tied=tied)
    culprit, pair = mixes.differences[name], (mixes.results[mix.difference(group)], mixes.results[mix])
    traced = Traced(
        culprit, culprit.good, pair, tuple(other for other in group if other not in mixes.bundle({name}))
    )
    notes = (Message.MOVE_TOGETHER(names=group),) if tied else ()
    part = Cause((search.symptom,), Verdict.FOUND, culprits=(traced,), notes=notes)
    return _narrowed(part, release) if release else part


def _who_dropped(
    search: MixSearch, mix: frozenset[str], name: str, others: Collection[str]
) -> Planning[Cause | None]:
    """Find the releases with which a package that is gone stopped coming along. It takes all of them."""
    mixes, context = search.mixes, search.inquiry.context
    droppers = mixes.droppers(name)
    if not droppers or len(droppers) > MOST_DROPPERS:
        return None
    whole, culprits, notes = mixes.close(mix), list[Traced](), list[Note]()
    for owner in droppers:
        held = {*others, *droppers} - {owner}
        cell = loosened(replace(mixes.cell(whole), as_of=None), mixes.lock(whole), held)
        cell = replace(cell, prefer=releases_in(mixes.locks[0]) | cell.prefer)
        if not (bisection := _bisection(context, cell, mixes.differences[owner])):
            return None
        release = yield from first_bad_value(replace(search.inquiry, prefix=f"{owner} "), bisection, AS_GIVEN)
        if release.result is not Verdict.FOUND or [traced.drops for traced in release.culprits] != [name]:
            return None
        culprit = replace(mixes.differences[owner], first_bad=release.first_bad)
        culprits.append(replace(release.culprits[0], culprit=culprit))
        notes += release.notes
    return Cause((search.symptom,), Verdict.FOUND, culprits=tuple(culprits), notes=tuple(notes))


def _narrowed(part: Cause, release: Cause) -> Cause:
    assert release.search
    traced, name = part.culprits[0], part.culprits[0].culprit.name
    part = replace(part, incomplete=release.incomplete, confidence=release.confidence)
    if not release.search.conclusion.pair:
        return replace(part, result=Verdict.INCONCLUSIVE).noted(
            Message.NO_RELEASE(name=name, why=release.reason)
        )
    passing, failing = map(release.search.bisection.value, release.search.conclusion.pair)
    traced = replace(
        traced, passing=passing, failing=failing, alone=any(found.alone for found in release.culprits)
    )
    if release.result is Verdict.RANGE:
        note = Message.RELEASE_RANGE(name=name, good=passing, bad=failing, untested=release.untested)
        others = [
            Message.FAILS_OTHERWISE(name=name, value=value, error=error.quote.rstrip("."))
            for value, error in _in_the_gap(release)
            if error
        ]
        return replace(part, culprits=(traced,)).noted(note, *others[:1])
    if release.other_culprit:
        note = Message.RELEASE_BUT_OTHER(name=name, bad=failing, culprit=release.other_culprit.name)
    elif not release.culprits:
        note = Message.RELEASE_BUT_UNCLEAR(name=name, bad=failing)
    else:
        traced = replace(
            traced, culprit=replace(traced.culprit, first_bad=failing), pair=release.pairs[0], rivals=()
        )
        part = replace(part, culprits=(traced,), notes=() if traced.alone else part.notes)
        is_yanked = failing in release.search.bisection.axis.yanked
        return part.noted(Message.IS_YANKED(name=name, version=failing)) if is_yanked else part
    return replace(part, culprits=(traced,)).noted(note)


def _bisect(
    search: MixSearch, mix: frozenset[str], name: str, others: Collection[str], *, tied: bool
) -> Planning[Cause | None]:
    """Return the most telling attempt, or None if the culprit has no releases to bisect.

    One attempt moves the culprit alone, and the other lets the resolver move what each release needs.
    """
    mixes, context = search.mixes, search.inquiry.context
    lock, alone = mixes.results[mix].probe.lock, mixes.cell(mix)
    if not lock or not (first := _bisection(context, alone, mixes.differences[name])):
        return None
    attempts = [
        (first, AS_GIVEN),
        (replace(first, base=loosened(_with_todays_releases(context, alone, lock), lock, others)), Search()),
    ]
    inquiry = replace(search.inquiry, prefix=f"{name} ")
    # Halving takes the fewest environments, which matters most where each is a large download.
    slots = search.slots
    if slots > 1 and Costs(inquiry, first).is_heavy(((first.good or 0) + first.bad) // 2):
        slots = 1
    found: list[Cause] = []
    for whole, options in reversed(attempts) if tied or mixes.is_pinned(name) else attempts:
        # Only the gap that the first attempt has left is still in question.
        left = found[0].search.conclusion.pair if found and found[0].search and found[0].untested else None
        bisection = replace(whole, good=left[0], bad=left[1]) if left else whole
        found.append((yield from first_bad_value(inquiry, bisection, options, slots=slots)))
        if found[-1].result is Verdict.FOUND and found[-1].culprits:
            return found[-1]
        # The releases in a gap may need newer companions than they declare, and the bad side has those.
        pair = found[-1].search.conclusion.pair if found[-1].search and found[-1].untested else None
        if pair and bisection.base is alone and mix != mixes.differences.keys():
            gap = Bisection(mixes.cell(mixes.differences.keys()), first.axis, *pair)
            middle = sum(pair) // 2
            run = yield from inquiry.run(gap.value(middle), gap.cell(Ask(middle)), Phase.NARROW)
            if inquiry.mark(run) is not Mark.UNKNOWN:
                beside_newer = yield from first_bad_value(inquiry, gap, AS_GIVEN, slots=slots)
                if beside_newer.result is Verdict.FOUND and beside_newer.culprits:
                    return beside_newer
            elif (other := judge(search.symptom, run.observation).error) and all(
                error and error.text == other.text for _, error in _in_the_gap(found[-1])
            ):
                break  # They fail alike beside old companions and new ones, so no others will mend that.
    return max(reversed(found), key=lambda cause: (cause.answered, -len(cause.untested)))


def _in_the_gap(release: Cause) -> list[tuple[str, Signature | None]]:
    """Return the first release of each stretch that a bisection could not judge, and its other error if it has one."""
    assert release.search
    conclusion = release.search.conclusion
    return [
        (release.search.bisection.value(gap.first), judge(conclusion.symptom, gap.seen).error)
        for gap in conclusion.stretches
        if {gap.first, gap.last} & set(conclusion.untested)
    ]


def _bisection(context: Context, cell: Cell, culprit: Culprit) -> Bisection | None:
    """Announce and return the bisection of a difference, or None if it has no releases between its two values."""
    if not (ends := _ends(culprit)):
        return None
    try:
        axis = context.lab.axis(cell, culprit.name, ends)
        good, bad = map(axis.index, ends)
    except BadInput:
        return None
    if good == bad:
        return None
    context.tell(Message.BISECTING_CULPRIT(name=culprit.name, good=ends[0], bad=ends[1]))
    return Bisection(cell, axis, good, bad)


def _with_todays_releases(context: Context, cell: Cell, lock: Lock) -> Cell:
    """Take the date off a cell. Its sources keep the tools of that date, as later ones may not build them."""
    sources = [dist for dist in lock.distributions if dist.kind == "sdist"] if cell.as_of else []
    tools: dict[str, str] = {}
    for dist in sources:
        then = tools_of(context, cell, dist.name, dist.version, cell.as_of)
        tools |= {TOOL + name: then[name] for name in then.keys() & {"setuptools", "cython"}}
    return replace(cell, as_of=None, values=tools | cell.values)


def _ends(culprit: Culprit) -> list[str]:
    good, bad = (as_version(value or "") for value in (culprit.good, culprit.bad))
    if culprit.name.startswith(VARIABLE) or culprit.name == "image" or not (good and bad):
        return []
    if culprit.name == "python" and good.minor != bad.minor:
        return [f"{end.major}.{end.minor}" for end in (good, bad)]
    return [good.public, bad.public]
