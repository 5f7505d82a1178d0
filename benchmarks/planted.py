"""Is a wrong culprit ever named? `python -m benchmarks.planted` asks small worlds whose truth is planted.

A world has a script or a suite, 2 to 5 packages of 6 to 16 releases, and 1 to 3 regressions. At random it also has
windows, backports, decoys that look like a regression, reworded messages, renamed functions, releases that cannot
be installed, packages that move along, a test that never passed, and guesses that lie.
"""

import argparse
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as count_from
from itertools import islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from benchmarks.upgrades import is_best, releases_of
from benchmarks.world import CODE, SCRIPT, Bug, World
from orchestrator.model.finding import PROJECT, Culprit, Finding, Tested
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
            Bug(dice.choice(tests), None, message="OSError: a flake", rate=dice.uniform(0, 0.3), line=99)
        )
    broken = {(name, at) for name in moving for at in range(1, size - 1) if dice.random() < 0.06}
    options = {"exit_first": dice.random() < 0.3, "slots": dice.choice([1, 1, 2, 4]), "seed": seed}
    world = World(dict.fromkeys(names, size), tests, bugs, broken, follows, **options)
    good = None if dice.random() < 0.2 else 0
    if dice.random() < 0.5:
        world.guess = partial(_any_guess, seed)
    return Planted(world, axis, good)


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
    end, bugs = planted.releases(), [bug for bug in planted.world.bugs if bug.check == test and bug.package]
    hidden = any(
        bug.check == test.partition("::")[0] != test and bug.is_in(end) for bug in planted.world.bugs
    )
    if planted.axis and test == SCRIPT:
        bugs = [bug for bug in bugs if bug.is_in(end)][:1]  # A script shows only its first failure.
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
    ways = map(Requirement, finding.ways_out if planted.axis and finding.result.answered else ())
    return [way for way in ways if way.name == planted.axis]


def _bad_advice(planted: Planted, way: Requirement) -> str | None:
    """Say so if a way out allows a release that was seen to fail, for a reason that comes with the release."""
    steady = {bug.check for bug in planted.world.bugs if not bug.package or bug.rate < 1}
    for probe, seen in planted.world.probes.values():
        on_axis = probe.cell.keys() == {way.name} and probe.lock
        as_resolved = on_axis and all(
            probe.lock.versions[name] == probe.cell[way.name] for name in planted.world.follows
        )
        if as_resolved and seen.failures.keys() - steady and probe.cell[way.name] in way.specifier:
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


def play_upgrade(seed: object) -> str | None:
    """Grade the upgrade of a world. Each of these `play` functions gives None for a world that it does not suit."""
    world = _with_a_skip(plant(seed), seed)
    if not world:
        return None
    upgrade = world.upgrade()
    chosen = releases_of(upgrade)
    if not chosen:
        return "none"
    first_bad = {held.name: _number(held.first_bad) for held in upgrade.held_back if held.first_bad}
    if world.failing(chosen) or not all(
        world.failing(chosen | dict([release])) for release in first_bad.items()
    ):
        return "wrong"
    return "exact" if is_best(world, upgrade) else "partial"


def play_bounds(seed: object) -> str | None:
    """A release that is said to pass, or to fail, must do so in the run that is cited. None may have skipped a test."""
    world = _with_a_skip(plant(seed), seed)
    if not world:
        return None
    bounds = world.bounds(*(f"{name}>=1.0" for name in world.packages)).bounds
    ran = {probe.id: probe for probe, _ in world.probes.values()}

    def bugs_in(tested: Tested) -> list[Bug]:
        releases = {name: _number(version) for name, version in ran[tested.probe].lock.versions.items()}
        return [bug for bug in world.bugs if bug.is_in(releases)]

    for bound in bounds:
        if any(map(bugs_in, bound.passing)) or any(
            all(bug.skips for bug in bugs_in(tested)) for tested in bound.failing
        ):
            return "wrong"
        allowed = SpecifierSet(bound.corrected or bound.declared)
        if any(tested.version in allowed for tested in bound.failing):
            return "wrong"
    return "partial" if any(bound.untested for bound in bounds) else "exact"


def play_revisions(seed: object) -> str | None:
    """The releases of the first package become the commits of the user's project.

    Lines move from commit to commit, so there is no decoy that differs from a bug only in the user's line.
    """
    planted = plant(seed)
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
        if not bug.line % 10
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

    finding = world.blame_revisions()
    failures = (
        replace(failure, culprits=tuple(map(as_release, failure.culprits))) for failure in finding.failures
    )
    return grade(planted, replace(finding, failures=tuple(failures)))


def play_night(seed: object) -> str | None:
    planted = plant(seed)
    grades = [grade(planted, finding) for finding in planted.world.night(planted.axis)]
    return min(grades, key=["wrong", "none", "partial", "exact"].index, default=None)


def _with_a_skip(planted: Planted, seed: object) -> World | None:
    """Return a world whose oldest releases pass. In half of the suites, some releases skip a test."""
    world, dice = planted.world, random.Random(repr((seed, "skip")))
    if planted.axis or world.failing(dict.fromkeys(world.packages, 0)):
        return None
    if world.tests is TESTS and dice.random() < 0.5:
        name = dice.choice(list(world.packages))
        world.bugs.append(Bug(TESTS[0], name, dice.randrange(1, world.packages[name]), skips=True))
    return world


PLAYS = {
    "`upgrade`": play_upgrade,
    "`bounds`": play_bounds,
    "`blame` between revisions": play_revisions,
    "`run --bisect-new`": play_night,
}


def _number(version: str | None) -> int:
    return int((version or "1.0").partition(".")[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=10_000)
    parser.add_argument("--flaky-worlds", type=int, default=1000)
    parser.add_argument("--other-worlds", type=int, default=1000, help="for each of the other commands")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| worlds | count | exact | a range, or some failures | no answer | wrong | mean probes |\n"
        + "|---" * 7
        + "|"
    )
    rows = [("without flakes", options.worlds, False, False)]
    rows += [
        ("with flakes" + ", `--flaky`" * flag, options.flaky_worlds, True, flag) for flag in (False, True)
    ]
    for label, count, flakes, flag in (row for row in rows if row[1]):
        grades, probes = Counter[str](), 0
        for number in range(count):
            planted = plant((options.seed, number), flakes=flakes)
            finding = planted.ask(flaky=flag)
            grades[grade(planted, finding)] += 1
            probes += len(planted.world.probes)
            if not flakes and (untrue := faults(planted, finding)):
                print(f"world {number}: {untrue}", flush=True)
        shares = " | ".join(f"{grades[one] / count:.1%}" for one in ("exact", "partial", "none"))
        print(f"| {label} | {count:,} | {shares} | {grades['wrong']} | {probes / count:.0f} |", flush=True)
    for label, play in PLAYS.items() if options.other_worlds else ():
        played = filter(None, (play((options.seed, number)) for number in count_from(0)))
        grades = Counter(islice(played, options.other_worlds))
        shares = " | ".join(f"{grades[kind] / grades.total():.1%}" for kind in ("exact", "partial", "none"))
        print(f"| {label} | {grades.total():,} | {shares} | {grades['wrong']} | |", flush=True)


if __name__ == "__main__":
    main()
