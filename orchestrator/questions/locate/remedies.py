"""Ways out that keep the culprit: adding the package that it dropped, or the newer companion that it needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.catalog.axis import ERA
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.events import Note
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import pin
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.model.versions import as_version
from orchestrator.questions.core.cells import loosened, releases_in
from orchestrator.questions.core.context import Context, Inquiry
from orchestrator.questions.core.investigation import Bisection, Cause, Investigation, Workaround
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.mixes import Mixes
from orchestrator.questions.core.workaround import is_flaky, is_mended, pins_between
from orchestrator.questions.locate.line import HEAVY, Costs
from orchestrator.questions.locate.mix_search import MixSearch
from orchestrator.questions.locate.releases import AS_GIVEN, first_bad_value
from orchestrator.search.minimise import grow


def with_remedies(context: Context, found: Investigation, bad: TrialResult) -> Planning[Investigation]:
    """Add a way out that mends the bad end without going back, if there is one. It leads unless it is forbidden."""
    pins, notes, kept = dict[str, str](), list[Note](), set[str]()
    for cause in found.answers:
        dropped = {
            traced.drops: releases_in(traced.pair[0].lock).get(traced.drops, "")
            for traced in cause.culprits
            if traced.drops
        }
        remedy, said = (dropped, []) if dropped else (yield from _companions(context, found, cause, bad))
        pins |= remedy
        notes += said
        kept.update(traced.culprit.name for traced in cause.culprits if remedy)
    back = replace(found.workaround, notes=(*notes, *found.workaround.notes))
    mended = (yield from _run_with(context, found, bad, pins, kept)) if pins and all(pins.values()) else None
    if not mended:
        return replace(found, workaround=back)
    forwards = pins_between(Mixes(context, mended, bad), mended)
    return replace(found, workaround=_joined(found, forwards, back, notes))


def _joined(found: Investigation, remedy: Workaround, back: Workaround, notes: Sequence[Note]) -> Workaround:
    if remedy.notes and back.ways:  # The user's own requirements forbid it.
        return replace(back, ways=(*back.ways, *remedy.ways), notes=(*back.notes, *remedy.notes))
    if any(note.code == Message.FORBIDDEN.code for note in back.notes):
        back = Workaround()
    constraints = remedy.constraints
    drops = {traced.drops for cause in found.answers for traced in cause.culprits}.difference([""])
    if drops and back.constraints and found.mended:
        # A constraint installs nothing, so a constraints file has to hold the culprit back.
        versions, named = releases_in(found.mended.lock), set(map(name_of, back.constraints))
        constraints = (
            *back.constraints,
            *(pin(name, versions[name]) for name in sorted(drops - named) if name in versions),
        )
    return Workaround(
        tuple(dict.fromkeys([*remedy.ways, *back.ways])),
        remedy.constraint or back.constraint,
        constraints if not found.lead.search else (),
        back.not_run,
        (*(back.notes if back.ways else notes), *remedy.notes),
    )


def _run_with(
    context: Context, found: Investigation, bad: TrialResult, pins: Mapping[str, str], kept: Collection[str]
) -> Planning[TrialResult | None]:
    """Run the bad end with these pins, and with the culprits that are not kept put back. Return a run that passes."""
    now, before = releases_in(bad.lock), releases_in(found.mended.lock) if found.mended else {}
    culprits = {traced.culprit.name for cause in found.answers for traced in cause.culprits}
    values = {
        name: now[name] if name in kept else before.get(name, now[name])
        for name in sorted(culprits & now.keys())
    }
    inquiry = Inquiry(context, found.answers[0].symptoms[0], found.whole)
    for base in [bad.cell] * (bad.cell.frozen is None) + [loosened(bad.cell, bad.lock)]:
        cell = replace(base, values={**base.values, **values, **pins})
        if not context.lab.resolve(cell).refusal:
            result = yield from inquiry.run("way out", cell, Phase.WAY_OUT, 1)
            is_whole = not found.ends or is_mended(context, found, result.observation)
            return result if inquiry.passes(result) and is_whole else None
    return None


def _companions(
    context: Context, found: Investigation, cause: Cause, bad: TrialResult
) -> Planning[tuple[dict[str, str], list[Note]]]:
    """Return the oldest releases of its own dependencies with which a culprit passes, and notes that say so."""
    symptom, culprits = cause.symptoms[0], [traced.culprit for traced in cause.named]
    if (
        len(culprits) != 1
        or not symptom.error
        or symptom.build
        or context.compares
        or is_flaky(context, symptom)
    ):
        return {}, []
    name, (passing, failing) = culprits[0].name, cause.pairs[0]
    old, new = (as_version(releases_in(run.lock).get(name, "")) for run in (passing, failing))
    if not (culprits[0].first_bad and old and new and old < new):
        return {}, []
    only = (symptom.check,) if symptom.check else ()
    inquiry = Inquiry(context, symptom, found.whole, only, phase=Phase.WAY_OUT)
    try:
        return (yield from _CompanionSearch(inquiry, Mixes(context, passing, failing), name, bad).run())
    except (BadInput, Trouble):
        return {}, []  # The answer stands without it.


@dataclass
class _CompanionSearch:
    """The search among a culprit's dependencies that are older than they could be, at its first bad release."""

    inquiry: Inquiry
    mixes: Mixes
    culprit: str
    bad: TrialResult

    @property
    def _versions(self) -> dict[str, str]:
        return releases_in(self.mixes.locks[1])

    def run(self) -> Planning[tuple[dict[str, str], list[Note]]]:
        """Try the releases of the culprit's own time, and then the newest of those that the error points to."""
        lab, version = self.inquiry.context.lab, self._versions[self.culprit]
        needs = self._needs(suspects := MixSearch(self.inquiry, self.mixes).pointed_to)
        if not needs:
            return {}, []
        born = next(
            (found.uploaded for found in lab.releases(self.culprit) if found.version == Version(version)),
            None,
        )
        limit = self.bad.cell.as_of
        in_time = self._newer(needs, min(filter(None, [born and born + ERA, limit]), default=None))
        newest = self._newer({name: need for name, need in needs.items() if name in suspects}, limit)
        notes = dict[str, Note]()
        for wanted in [in_time, *([in_time | newest] if in_time | newest != in_time else [])]:
            light = {name: value for name, value in wanted.items() if self._is_light(name, value)}
            for name in (name for name in suspects if name in wanted and name not in light):
                fields = {"companion": name, "has": self._versions[name], "newer": wanted[name]}
                notes.setdefault(name, Message.MAY_NEED_NEWER(name=self.culprit, version=version, **fields))
            if light and (floors := (yield from self._floors(light))):
                return floors, [self._note(name, floor) for name, floor in floors.items()]
        return {}, list(notes.values())

    def _needs(self, suspects: Collection[str]) -> dict[str, Requirement]:
        """Return what the culprit requires, and those of its optional dependencies that the error points to."""
        declared = self.mixes.needs[1]
        needs: dict[str, Requirement] = {
            name: Requirement(name) for name in suspects if name in declared.mentioned.get(self.culprit, ())
        }
        needs |= {canonicalize_name(need.name): need for need in declared.required.get(self.culprit, ())}
        return {name: need for name, need in needs.items() if name in self._versions and name != self.culprit}

    def _newer(self, needs: Mapping[str, Requirement], day: datetime | None) -> dict[str, str]:
        """Return the newest release of each by that day, where the pair and the bad end both have an older one."""
        lock, found, at_the_end = self.mixes.locks[1], dict[str, str](), releases_in(self.bad.lock)
        listings = self.inquiry.context.lab.each(self.inquiry.context.lab.releases, needs)
        for (name, need), releases in zip(needs.items(), listings, strict=True):
            has = max(Version(versions.get(name, "0")) for versions in (self._versions, at_the_end))
            for release in releases:
                is_out = not (day and release.uploaded and release.uploaded > day)
                is_usual = not (release.yanked or release.version.is_prerelease)
                if release.version > has and is_out and is_usual and release.version in need.specifier:
                    found |= {name: str(release.version)} if release.supports(lock.python) else {}
        return found

    def _cell(self, pins: Mapping[str, str]) -> Cell:
        failing = self.mixes.ends[1]
        cell = loosened(replace(failing.cell, as_of=None), failing.lock, [self.culprit])
        return replace(cell, values={**cell.values, **pins})

    def _bisection(self, name: str, pins: Mapping[str, str]) -> Bisection:
        ends = [pins[name], self._versions[name]]
        axis = self.inquiry.context.lab.axis(cell := self._cell(pins), name, ends)
        return Bisection(cell, axis, axis.index(ends[0]), axis.index(ends[1]))

    def _is_light(self, name: str, value: str) -> bool:
        bisection = self._bisection(name, {name: value})
        return Costs(self.inquiry, bisection).is_light(bisection.axis.index(value))

    def _floors(self, wanted: Mapping[str, str]) -> Planning[dict[str, str]]:
        """Return the oldest release that will do of each that is needed, or nothing if they do not mend it."""
        inquiry = self.inquiry

        def mend(batch: Sequence[Collection[str]]) -> Planning[list[bool]]:
            cell = self._cell({name: wanted[name] for name in sorted(batch[0])})
            label = f"with a newer {', '.join(sorted(batch[0]))}"
            return [inquiry.passes((yield from inquiry.run(label, cell, Phase.WAY_OUT)))]

        # A light companion may bring a heavy one along.
        lock = inquiry.context.lab.resolve(self._cell(dict(sorted(wanted.items())))).lock
        if not lock or sum(inquiry.context.lab.missing(lock).values()) >= HEAVY:
            return {}
        if not (yield from mend([wanted]))[0]:
            return {}
        needed = yield from grow(list(wanted), mend)
        floors = {name: wanted[name] for name in sorted(needed)}
        for name in floors:
            inquiry.context.tell(Message.SEEKING_FLOOR(name=self.culprit, companion=name))
            about = replace(inquiry, prefix=f"{name} ")
            fix = yield from first_bad_value(about, self._bisection(name, floors), AS_GIVEN)
            if not (fix.answered and fix.first_fixed):
                return {}
            floors[name] = fix.first_fixed
        return floors

    def _note(self, name: str, floor: str) -> Note:
        return Message.NEEDS_NEWER(
            name=self.culprit,
            version=self._versions[self.culprit],
            companion=name,
            has=self._versions[name],
            floor=floor,
        )
