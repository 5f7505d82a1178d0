import pytest

from orchestrator.model.checks import Checks
from orchestrator.model.observation import Observation
from orchestrator.model.oracle import Doubt, expected_symptoms, judge, symptoms_of, unproven_checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.signature import Signature, of_tests

BUG, OTHER = Signature("exception", "ValueError: the bug"), Signature("exception", "KeyError: 'k'")


def run(failed=None, passed="", skipped="", outside=None, **more):
    checks = Checks(frozenset(passed.split()), frozenset(skipped.split()), failed or {}, **more)
    signature = outside or (of_tests(failed) if failed else None)
    return Observation(Outcome.FAIL if signature else Outcome.PASS, signature, checks=checks)


@pytest.mark.parametrize(
    ("seen", "mark", "doubt"),
    [
        (run({"a": BUG, "b": OTHER}), "bad", None),
        (run({"b": BUG}, passed="a"), "good", None),
        (run({"a": OTHER}), "unknown", Doubt.OTHER_FAILURE),
        (run(passed="b", skipped="a"), "unknown", Doubt.SKIPPED),
        (run(passed="b"), "unknown", Doubt.ABSENT),
        (run(), "unknown", Doubt.ABSENT),
        (run({"b": OTHER}, stopped_early=True, names_passes=False), "unknown", Doubt.HIDDEN),
        (run({"a.py": OTHER}, groups=frozenset(["a.py"]), names_passes=False), "unknown", Doubt.HIDDEN),
        (run(names_passes=False, reached=3, left_out=1), "good", None),
        (run(names_passes=False, reached=3, left_out=2), "unknown", Doubt.MAYBE_SKIPPED),
        (Observation(Outcome.ERROR, checks=Checks(frozenset("a"))), "unknown", Doubt.NOT_MEASURED),
    ],
)
def test_a_test_is_good_only_if_it_ran_and_passed(seen, mark, doubt):
    (symptom,) = symptoms_of(run({"a": BUG}, reached=3, left_out=1))
    judgement = judge(symptom, seen)
    assert (judgement.mark, judgement.doubt) == (mark, doubt)


def test_a_failure_outside_the_tests_is_gone_only_if_no_new_failing_test_may_have_come_before_it():
    _, symptom = symptoms_of(run({"old": OTHER}, outside=BUG))
    assert judge(symptom, run({"old": OTHER})).mark == "good"
    assert judge(symptom, run({"old": OTHER, "new": OTHER})).mark == "unknown"


def test_a_test_is_recognised_though_its_parameter_holds_an_address():
    (symptom,) = symptoms_of(run({"a[0x7f00aa11]": BUG}))
    assert judge(symptom, run(passed="a[0x7f00bb22]")).mark == "good"
    assert judge(symptom, run(passed="a[0x7f00bb22] a[0x7f00cc33]")).mark == "unknown"


def test_expect_describes_a_test_by_its_name_or_its_error_and_joins_wordings():
    seen = run({"test_a": BUG, "test_b": OTHER})
    assert [one.check for one in expected_symptoms(seen, "test_b: Key")] == ["test_b"]
    (symptom,) = expected_symptoms(seen, "bug")
    assert judge(symptom, run({"test_a": Signature("exception", "TypeError: a bug")})).mark == "bad"


@pytest.mark.parametrize(("now", "lost"), [("a[1.1] a[csv]", []), ("a[csv]", ["a[1.0]"])])
def test_a_parameter_may_be_renamed_but_not_dropped(now, lost):
    before, after = (
        Observation(Outcome.PASS, checks=Checks(frozenset(names.split()))) for names in ("a[1.0] a[csv]", now)
    )
    assert unproven_checks(before, after) == lost
