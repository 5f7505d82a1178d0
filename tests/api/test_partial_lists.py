"""Sorted pins of a few packages look like a freeze, but what they leave out is seldom missing."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def publish(firstbad, index):
    def publish(*, needs="base", breaks=False, good="app==1.0\nbase==1.0\n"):
        index.add("helper", "1.0", "")
        index.add("base", "1.0", "")
        index.add("base", "2.0", "raise ValueError('the bug')\n" * breaks)
        index.add("app", "1.0", "import helper, base\n", requires=["helper", needs])
        firstbad.write("good.txt", good)
        firstbad.write("bad.txt", "app==1.0\nbase==2.0\n")
        firstbad.write("repro.py", "import app\n")

    return publish


BLAME = "blame repro.py --good good.txt --bad bad.txt"
WHOLE = "app==1.0\nbase==1.0\nhelper==1.0\n"


def names(done):
    return [culprit["name"] for culprit in done["culprits"]]


@pytest.mark.parametrize("good", ["app==1.0\nbase==1.0\n", WHOLE])
def test_a_list_that_contradicts_its_metadata_still_gets_its_dependencies(firstbad, publish, good):
    publish(needs="base<2", breaks=True, good=good)
    assert names(firstbad.json(BLAME)) == ["base"]


@pytest.mark.parametrize("needs", ["base", "base<2"])
def test_no_failure_is_made_up_from_what_both_lists_leave_out(firstbad, publish, needs):
    publish(needs=needs)
    done = firstbad.json(BLAME, code=3)
    assert (done["result"], done["culprits"]) == ("not-reproduced", [])


@pytest.mark.parametrize("needs", ["base", "base<2"])
def test_a_package_that_only_the_good_list_has_can_be_the_culprit(firstbad, publish, needs):
    publish(needs=needs, good=WHOLE)
    assert names(firstbad.json(BLAME)) == ["helper"]


def test_the_users_own_error_shows_that_a_package_is_missing(firstbad, publish):
    publish()
    assert names(firstbad.json(f"{BLAME} --expect ModuleNotFoundError")) == ["helper"]
