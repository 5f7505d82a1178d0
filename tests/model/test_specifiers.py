import random

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.model.specifiers import pin, specifier
from orchestrator.questions.bounds import corrected

ENDINGS = (
    "",
    ".0.1",
    ".dev1",
    "a1",
    "rc1",
    "rc1.post1",
    ".post1",
    ".post1.dev1",
    "+corp1",
    "+corp2",
    "rc1+cpu",
)
VERSIONS = [f"{release}{ending}" for release in ("1.0", "1.1", "2", "1!0.5") for ending in ENDINGS]


def admitted(terms, versions):
    allowed = SpecifierSet(terms)
    return [version for version in versions if allowed.contains(version, prereleases=True)]


def history(chance):
    """Releases in order, a run of them that passed, and some others that failed."""
    releases = sorted(chance.sample(VERSIONS, chance.randint(2, 12)), key=Version)
    start = chance.randrange(len(releases))
    passed = [version for version in releases[start:][:4] if chance.random() < 0.7] or [releases[start]]
    return (
        releases,
        passed,
        [version for version in releases if version not in passed and chance.random() < 0.7],
    )


def expressible(passed, failed):
    """No range has 1.1+corp without 1.1, unless it has nothing else."""
    return [version for version in passed if Version(version).public not in failed] or passed[-1:]


def test_a_range_is_valid_and_separates_what_passed_from_what_failed():
    for seed in range(1500):
        chance = random.Random(seed)
        releases, passed, failed = history(chance)
        below = next((version for version in failed if Version(version) > Version(passed[-1])), None)
        terms = specifier(passed, failed, floor=chance.random() < 0.5, cap=chance.random() < 0.7, below=below)
        assert admitted(terms, passed + failed) == expressible(passed, failed), (seed, terms)
        assert admitted(str(Requirement(pin("a", passed[0], releases)).specifier), releases) == passed[:1], (
            seed
        )


def test_a_corrected_range_never_grows_and_has_no_release_that_failed():
    for seed in range(1500):
        chance = random.Random(seed)
        releases, passed, failed = history(chance)
        declared = chance.choice(["", ">=1.0", ">1.0", "<2", "~=1.0", ">=1.0a1,<=2", "!=1.1", "==1.*"])
        if inside := admitted(declared, passed):
            terms = corrected(SpecifierSet(declared), releases, passed, failed)
            assert admitted(terms, passed + failed) == expressible(inside, failed), (seed, terms)
            assert set(admitted(terms, releases)) <= set(admitted(declared, releases)), (seed, terms)


@pytest.mark.parametrize(
    ("passed", "failed", "terms"),
    [
        ("1.0", "1.1", "<1.1"),
        ("1.0", "1.1+corp1", "<1.1"),
        ("1.1", "1.1+corp1", "<=1.1,!=1.1+corp1"),
        ("1.1rc1", "1.1", "<=1.1rc1"),
        ("1.1rc1", "1.2", "<=1.1rc1"),
        ("1.1rc1", "1.1rc2", "<1.1rc2"),
        ("1.1", "1.1.post1", "<1.1.post1"),
    ],
)
def test_a_cap_is_as_plain_as_it_can_be(passed, failed, terms):
    assert specifier([passed], [failed], cap=True, below=failed) == terms
