"""Is a wrong culprit ever named? `python -m benchmarks.planted` asks small worlds whose truth is planted.

A world has a script or a suite, 2 to 5 packages of 6 to 16 releases, and 1 to 3 regressions. At random it also has
windows, backports, decoys that look like a regression, reworded messages, renamed functions, releases that cannot
be installed, packages that move along, a test that never passed, and guesses that lie. `disturb` adds releases that
skip a test, clocks in the messages, an outage, and the stored results of an earlier search whose inputs were different.
"""

import argparse
import gc
import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as count_from
from itertools import islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from benchmarks.simulation import at_most
from benchmarks.upgrades import is_best, releases_of
from benchmarks.world import CODE, SCRIPT, Bug, Outage, World
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import PROJECT, Bound, Culprit, Finding, Tested
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Quantity
from orchestrator.model.upgrade import Upgrade
from orchestrator.questions.core.investigation import Cause

TESTS = [f"test_{file}.py::test_{number}" for file in "xy" for number in range(3)]
SUBJECTS = ("weight", "bias", "mask", "label", "index", "cache")
REWORDINGS = (
    "ValueError: the {} tensor should be stored in one block",
    "ValueError: the {} tensor must be stored in one block of memory",
    "ValueError: the {} tensor must be kept in one block",
    "ValueError: {} is not contiguous",
)


@dataclass(frozen=True)
class Planted:
    world: World
    axis: str | None
    """This is the package to bisect. With None, the question is a blame."""
    good: int | None = 0

    def ask(self, *, flaky: bool = False) -> Finding:
        if self.axis:
            return self.world.bisect(self.axis, self.good, flaky=flaky)
        return self.world.blame(flaky=flaky)

    def releases(self, **chosen: int) -> dict[str, int]:
        """Return the releases at the bad end, but for these."""
        world = self.world
        moving = [self.axis, *world.follows] if self.axis else world.packages
        return {name: count - 1 if name in moving else 0 for name, count in world.packages.items()} | chosen


def plant(seed: object, *, flakes: bool = False) -> Planted:
    dice = random.Random(repr(seed))
    size, names = dice.randint(6, 16), [f"p{letter}" for letter in "abcde"[: dice.randint(2, 5)]]
    axis = names[0] if dice.random() < 0.5 else None
    follows = {names[1]: names[0]} if axis and dice.random() < 0.3 else {}
    moving = [axis, *follows] if axis else names
    tests = TESTS if dice.random() < 0.5 else [SCRIPT]
    checks = [*tests[1:], "test_y.py"] if tests is TESTS else tests

    bugs = []
    for number, subject in enumerate(dice.sample(SUBJECTS, dice.randint(1, 3))):
        bug = _regression(dice, dice.choice(checks), dice.choice(moving), size, subject, number)
        if not axis and dice.random() < 0.15:
            bug = replace(
                bug,
                together=(dice.choice([one for one in names if one != bug.package]), dice.randrange(1, size)),
            )
        decoys = [_decoy(dice, bug, subject, moving, size)] if dice.random() < 0.5 else []
        if flakes and dice.random() < 0.5:
            bug = replace(bug, rate=dice.uniform(0.6, 1))
        bugs += [bug, *decoys]
    dice.shuffle(bugs)
    if tests is TESTS and dice.random() < 0.5:
        bugs.append(Bug(tests[0], None))
    if flakes:
        bugs.append(
            Bug(dice.choice(tests), None, message="OSError: a flake", rate=dice.uniform(0, 0.3), line=31)
        )
    broken = {(name, at) for name in moving for at in range(1, size - 1) if dice.random() < 0.06}
    options = {"exit_first": dice.random() < 0.3, "slots": dice.choice([1, 1, 2, 4]), "seed": seed}
    world = World(dict.fromkeys(names, size), tests, bugs, broken, follows, **options)
    good = None if dice.random() < 0.2 else 0
    if dice.random() < 0.5:
        world.guess = partial(_any_guess, seed)
    return Planted(world, axis, good)


def disturb(world: World, ask: Callable[[], object]) -> None:
    """Make a world less calm, before the question that `ask` puts to it."""
    dice, real = random.Random(repr((world.seed, "disturb"))), [bug for bug in world.bugs if bug.package]
    package, size = dice.choice(list(world.packages.items()))
    if dice.random() < 0.25:
        world.bugs = [replace(bug, clock=True) for bug in world.bugs]
    if dice.random() < 0.25:
        first = dice.randrange(1, size - 1)
        world.bugs.append(
            Bug(dice.choice(world.tests), package, first, dice.randrange(first + 1, size), skips=True)
        )

    def outage() -> Outage:
        refused = Bug(dice.choice(world.tests), None, message="ConnectionRefusedError: the database", line=30)
        # It may look exactly like a regression, as a time-out or a wrong result does.
        bug = dice.choice([refused, refused, replace(refused, skips=True), *real[:2]])
        start = len(world.probes) + dice.randrange(24)
        return Outage(bug, range(start, start + dice.choice([1, 2, 3, 5, 8, 13, 10**6])))

    if dice.random() < 0.2:
        today = world.bugs
        if dice.random() < 0.5:
            world.outage = outage()
        else:
            # An input that no key covers, such as a service's data, has been edited since.
            moved = [replace(bug, first=dice.randrange(1, size), fixed=None) for bug in real[:1]]
            gone = Bug(
                dice.choice(world.tests), package, dice.randrange(1, size), message="OSError: old data"
            )
            world.bugs = dice.choice([[*moved, *today], [gone, *today], [*moved, *today[1:]]])
        with suppress(BadInput):
            ask()
        world.bugs, world.outage = today, None
    world.asked_at = len(world.probes)
    if dice.random() < 0.3:
        world.outage = outage()


def _any_guess(seed: object, indices: range, *_: object) -> tuple[int, int]:
    place = random.Random(repr((seed, indices))).randrange(1, len(indices))
    return indices[place - 1], indices[place]


def _regression(dice: random.Random, check: str, package: str, size: int, subject: str, number: int) -> Bug:
    first = dice.randrange(1, size)
    message = f"ValueError: the {subject} tensor must be stored in one block"
    place = {"line": 10 * number, "function": f"check_{subject}", "on_stack": dice.random() < 0.7}
    bug = Bug(check, package, first, message=message, **place)
    if dice.random() < 0.3:
        bug = replace(bug, reworded=(dice.randrange(first, size), dice.choice(REWORDINGS).format(subject)))
    if dice.random() < 0.2:
        bug = replace(bug, renamed=(dice.randrange(first, size), f"verify_{subject}"))
    if first > 2 and dice.random() < 0.2:
        bug = replace(bug, backported=frozenset([dice.randrange(1, first - 1)]))
    return bug


def _decoy(dice: random.Random, bug: Bug, subject: str, moving: list[str], size: int) -> Bug:
    """Return a window of another failure, which is gone by the bad end and differs from the bug in one respect."""
    first = dice.randrange(1, size - 1)
    plain = {"reworded": None, "renamed": None, "backported": frozenset(), "together": None}
    decoy = replace(bug, first=first, fixed=dice.randrange(first + 1, size), **plain)
    kinds = [
        {"message": f"KeyError: '{subject}'"},
        {"message": bug.message.replace(subject, f"{subject}s")},
        {"line": bug.line + 1},
        {"line": bug.line + 1, "package": dice.choice(moving)},
    ]
    if bug.on_stack:
        kinds.append({"function": f"load_{subject}"})
    return replace(decoy, **dice.choice(kinds))


def faults(planted: Planted, finding: Finding) -> list[str]:
    """Return each claim of the finding that is untrue."""
    found = [
        f"{culprit} for {test!r}"
        for cause in finding.failures
        for culprit in cause.culprits
        for test in cause.tests or [SCRIPT]
        if not _is_true(planted, cause, culprit, test)
    ]
    return found + list(filter(None, (_bad_advice(planted, way) for way in _ranges(planted, finding))))


def _is_true(planted: Planted, cause: Cause, culprit: Culprit, test: str) -> bool:
    """Return whether the bad end has a bug in this check that the culprit brings, where the finding says."""
    end, bugs = (
        planted.releases(),
        [bug for bug in planted.world.bugs if bug.check == test and bug.package],
    )
    hidden = any(
        bug.check == test.partition("::")[0] != test and bug.is_in(end) for bug in planted.world.bugs
    )
    if planted.axis and test == SCRIPT and not planted.world.asked_at:
        bugs = [bug for bug in bugs if bug.is_in(end)]
        # A script shows only its first failure.
        bugs = bugs[: next((place + 1 for place, bug in enumerate(bugs) if bug.rate == 1), None)]
    elif not hidden and "::" in test + "::" * (not test):
        bugs = [bug for bug in bugs if bug.is_in(end)]
    low, high = (_number(value) for value in (culprit.good, culprit.bad))
    starts = [_number(culprit.first_bad)] if culprit.first_bad else range(low + 1, high + 1)
    for bug in bugs:
        other = {bug.package: bug.first} if bug.together and culprit.name != bug.package else {}
        for start in starts:
            before, after = (end | other | {culprit.name: at} for at in (start - 1, start))
            if bug.is_in(after) and not bug.is_in(before):
                return True
    return False


def _ranges(planted: Planted, finding: Finding) -> list[Requirement]:
    # A night may end in a blame, whose pins are no range.
    ways = map(Requirement, finding.ways_out if finding.axis and finding.result.answered else ())
    return [way for way in ways if way.name == planted.axis]


def _bad_advice(planted: Planted, way: Requirement) -> str | None:
    """Say so if a way out allows a release that was seen to fail, for a reason that comes with the release."""
    steady = {bug.check for bug in planted.world.bugs if not bug.package or bug.rate < 1}
    steady |= {planted.world.outage.bug.check} if planted.world.outage else set()
    for probe, seen in planted.world.probes.values():
        now = planted.world.failing(_releases_of(probe)) if probe.lock else set()
        on_axis = probe.cell.keys() == {way.name} and probe.lock
        as_resolved = on_axis and all(
            probe.lock.versions[name] == probe.cell[way.name] for name in planted.world.follows
        )
        if (
            as_resolved
            and (seen.failures.keys() & now) - steady
            and int(probe.id) >= planted.world.asked_at
            and probe.cell[way.name] in way.specifier
        ):
            return f"{way} allows {probe.cell[way.name]}"
    return None


def grade(planted: Planted, finding: Finding) -> str:
    """Return `wrong`; or `exact` if every failure has its release, `partial` if there is some answer, or `none`."""
    if faults(planted, finding):
        return "wrong"
    named = [
        bool(cause.culprits) and all(one.first_bad for one in cause.culprits) for cause in finding.failures
    ]
    if named and all(named):
        return "exact"
    return "partial" if finding.result.answered or any(named) else "none"


def play_search(seed: object, *, flakes: bool = False, flag: bool = False) -> tuple[str, World] | None:
    """Grade a bisection or a blame. Each of these `play` functions gives None for a world that it does not suit."""
    planted = plant(seed, flakes=flakes)
    disturb(planted.world, ask := partial(planted.ask, flaky=flag))
    return grade(planted, ask()), planted.world


def play_upgrade(seed: object, *, flakes: bool = False) -> tuple[str, World] | None:
    world = _with_a_skip(plant(seed, flakes=flakes), seed)
    if not world:
        return None
    disturb(world, world.upgrade)
    try:
        return _grade_upgrade(world, world.upgrade()), world
    except BadInput:
        return "none", world


def _grade_upgrade(world: World, upgrade: Upgrade) -> str:
    chosen = releases_of(upgrade)
    if not chosen:
        return "none"
    first_bad = {held.name: _number(held.first_bad) for held in upgrade.held_back if held.first_bad}
    # A failure that comes and goes may stay away from the one run that a set needs.
    steady = [bug for bug in world.bugs if bug.rate == 1 and bug.is_in(chosen)]
    if steady or not all(world.failing(chosen | dict([release])) for release in first_bad.items()):
        return "wrong"
    return "exact" if is_best(world, upgrade) else "partial"


def play_bounds(seed: object, *, flakes: bool = False) -> tuple[str, World] | None:
    world = _with_a_skip(plant(seed, flakes=flakes), seed)
    if not world:
        return None
    disturb(world, ask := partial(world.bounds, *(f"{name}>=1.0" for name in world.packages)))
    try:
        return _grade_bounds(world, ask().bounds), world
    except BadInput:
        return "none", world


def _grade_bounds(world: World, bounds: Sequence[Bound]) -> str:
    """A release that is said to pass, or to fail, must do so in the run that is cited. None may itself skip a test."""

    def bugs_in(name: str, tested: Tested) -> list[Bug]:
        releases = _releases_of(world.probes[tested.probe][0])
        there = [bug for bug in world.bugs if bug.package and bug.is_in(releases)]
        # A test that is skipped cannot fail, in this run or in the user's.
        skipped = {bug.check for bug in there if bug.skips and bug.check}
        return [bug for bug in there if (bug.package == name if bug.skips else bug.check not in skipped)]

    for bound in bounds:
        # A stored pass is believed for as long as its key holds.
        passing = [tested for tested in bound.passing if int(tested.probe) >= world.asked_at]
        unseen = (bug for tested in passing for bug in bugs_in(bound.name, tested))
        if any(bug.rate == 1 and not (bug.skips and bug.fixed) for bug in unseen):
            return "wrong"
        if any(all(bug.skips for bug in bugs_in(bound.name, tested)) for tested in bound.failing):
            return "wrong"
        allowed = SpecifierSet(bound.corrected or bound.declared)
        if any(tested.version in allowed for tested in bound.failing):
            return "wrong"
    return "partial" if any(bound.untested for bound in bounds) else "exact" if bounds else "none"


def play_revisions(seed: object, *, flakes: bool = False) -> tuple[str, World] | None:
    """The releases of the first package become the commits of the user's project, each of which moves its lines."""
    planted = plant(seed, flakes=flakes)
    if planted.axis:
        return None

    def own(name: str | None) -> str | None:
        return CODE if name == "pa" else name

    world = planted.world
    world.packages = {own(name): count for name, count in world.packages.items()}
    world.uninstallable = {(own(name), at) for name, at in world.uninstallable}
    world.bugs = [
        replace(
            bug, package=own(bug.package), together=bug.together and (own(bug.together[0]), bug.together[1])
        )
        for bug in world.bugs
    ]

    def as_release(culprit: Culprit) -> Culprit:
        if culprit.name != PROJECT:
            return culprit
        return Culprit(
            CODE,
            *(
                commit and f"1.{int(commit[:10])}"
                for commit in (culprit.good, culprit.bad, culprit.first_bad)
            ),
        )

    disturb(world, world.blame_revisions)
    finding = world.blame_revisions()
    failures = (
        replace(failure, culprits=tuple(map(as_release, failure.culprits))) for failure in finding.failures
    )
    return grade(planted, replace(finding, failures=tuple(failures))), world


def play_night(seed: object, *, flakes: bool = False) -> tuple[str, World] | None:
    planted = plant(seed, flakes=flakes)
    disturb(planted.world, ask := partial(planted.world.night, planted.axis))
    grades = [grade(planted, finding) for finding in ask()]
    return (min(grades, key=["wrong", "none", "partial", "exact"].index), planted.world) if grades else None


def play_map(seed: object) -> tuple[str, World] | None:
    """A failure that a map pins on its two packages must come with a release of one of them."""
    planted = plant(seed)
    world = planted.world
    if planted.axis or world.packages["pa"] > 9:
        return None
    disturb(world, ask := partial(world.pairs, "pa", "pb"))
    finding = ask()
    if not finding.result.answered:
        return "none", world
    good, bad = (
        world.failing(_releases_of(world.probes[probe][0]))
        for probe in (finding.good_probe, finding.bad_probe)
    )
    return "exact" if (bad - good) & set(finding.failures[0].tests or [SCRIPT]) else "wrong", world


def play_compare(seed: object) -> tuple[str, World] | None:
    """The output has a clock, whose minute turns now and then. In half of the worlds, a release changes a value."""
    dice = random.Random(repr((seed, "compare")))
    size, minute, start = dice.randint(6, 16), dice.randint(3, 40), dice.randrange(40)
    first = dice.randrange(1, size) if dice.random() < 0.5 else None

    def shows(releases: dict[str, int], runs: int) -> str:
        return f"started at minute {(start + runs) // minute}\nloss {1 + (releases['pa'] >= (first or size))}"

    world = World({"pa": size, "pb": size}, [SCRIPT], [], compare=Quantity("output"), shows=shows, seed=seed)
    try:
        finding = world.bisect("pa") if dice.random() < 0.5 else world.blame()
    except BadInput:
        return "none", world
    named = (
        {(shift.name, shift.first_bad) for shift in finding.compared.shifts} if finding.compared else set()
    )
    truth = {("pa", f"1.{first}")} if first else set()
    return "exact" if named == truth else "wrong" if named - truth - {("pa", None)} else "none", world


def _with_a_skip(planted: Planted, seed: object) -> World | None:
    """Return a world whose oldest releases pass. In half of the suites, some releases skip a test."""
    world, dice = planted.world, random.Random(repr((seed, "skip")))
    if planted.axis or any(not bug.package and bug.rate == 1 for bug in world.bugs):
        return None
    if world.tests is TESTS and dice.random() < 0.5:
        name = dice.choice(list(world.packages))
        world.bugs.append(Bug(TESTS[0], name, dice.randrange(1, world.packages[name]), skips=True))
    return world


PLAYS = {
    "`bisect` and `blame`": play_search,
    "`upgrade`": play_upgrade,
    "`bounds`": play_bounds,
    "`blame` between revisions": play_revisions,
    "`run --bisect-new`": play_night,
    "a map of two packages": play_map,
    "`--compare output`, with a clock": play_compare,
}
FLAKY_PLAYS = {
    "`bisect` and `blame`": partial(play_search, flakes=True),
    "the same, with `--flaky`": partial(play_search, flakes=True, flag=True),
    **{label: partial(play, flakes=True) for label, play in list(PLAYS.items())[1:5]},
}


def _releases_of(probe: Probe) -> dict[str, int]:
    return {name: _number(version) for name, version in probe.lock.versions.items()}


def _number(version: str | None) -> int:
    return int((version or "1.0").partition(".")[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=10_000, help="bisections and blames without flakes")
    parser.add_argument("--flaky-worlds", type=int, default=1000, help="for each row with flakes")
    parser.add_argument("--other-worlds", type=int, default=1000, help="for each other row")
    parser.add_argument("--only", default="", help="play the rows whose names have this in them")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    gc.set_threshold(100_000)
    rows = [
        (label, play, options.worlds if play is play_search else options.other_worlds)
        for label, play in PLAYS.items()
    ]
    rows += [(f"flakes: {label}", play, options.flaky_worlds) for label, play in FLAKY_PLAYS.items()]
    print(
        "| question | worlds | exact | partial | no answer | wrong | at most | mean probes | repeats |\n"
        + "|---" * 9
        + "|"
    )
    for label, play, count in (row for row in rows if row[2] and options.only in row[0]):
        grades, probes, repeats = Counter[str](), 0, 0
        for kind, world in islice(
            filter(None, (play((options.seed, number)) for number in count_from())), count
        ):
            grades[kind] += 1
            own = [probe for probe, _ in world.probes.values()][world.asked_at :]
            probes, repeats = probes + len(own), repeats + sum(probe.repeat > 0 for probe in own)
            if kind == "wrong":
                print(f"{label} is wrong in world {world.seed}", file=sys.stderr)
        shares = " | ".join(f"{grades[kind] / count:.1%}" for kind in ("exact", "partial", "none"))
        wrong = f"{grades['wrong']} | {at_most(grades['wrong'], count):.2%}"
        cost = f"{probes / count:.0f} | {repeats / count:.0f}"
        print(f"| {label} | {count:,} | {shares} | {wrong} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
