import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.failure_identity import alike, joining_expect
from orchestrator.model.normalise import normalise
from orchestrator.model.signature import Frame, Signature, of_tests
from orchestrator.probe.logs.endings import exit_signature


def error(text, line=None, distribution="torch"):
    frames = (Frame("jit.py", line, "trace", distribution),) if line else ()
    return Signature("exception", text, frames=frames)


def failing(*tests):
    return Signature("tests", tests[0], tests=tests)


def test_each_test_is_quoted_with_its_own_numbers():
    printed = {"test_z": "AssertionError: 0.12345 != 0.5", "test_a[1.2.3]": "AssertionError: 0.98765 != 0.5"}
    suite = of_tests({test: Signature("exception", normalise(text), text) for test, text in printed.items()})
    assert suite.quote == "test_a[1.2.3]: AssertionError: 0.98765 != 0.5 (and 1 more)"
    assert suite.quoted(suite.tests[1:]) == ["test_z: AssertionError: 0.12345 != 0.5"]


def test_the_error_before_an_exit_is_quoted_with_its_numbers():
    printed = "AttributeError: it was removed in NumPy 2.0. Use another"
    ended = exit_signature(1, ["giving up"], Signature("exception", normalise(printed), printed))
    assert "<version>" in ended.text and ended.quote == f"exit 1: giving up (after {printed})"


CPU = error("RuntimeError: mat1 and mat2 must have the same dtype, but got Float and Half")
GPU = error("RuntimeError: expected mat1 and mat2 to have the same dtype, but got: float != half")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (CPU, GPU),
        (error("RuntimeError: _Map_base::at", 10), error("RuntimeError: unordered_map::at", 14)),
        (failing("a.py::t: KeyError: 1"), failing("a.py::t: OSError: gone")),
        (failing("a.py::t: KeyError: 1"), failing("a.py::t: KeyError: 1", "a.py::u: OSError: gone")),
        (
            Signature("signal", "killed by SIGSEGV at a.py:1"),
            Signature("signal", "killed by SIGSEGV at a.py:2"),
        ),
    ],
)
def test_a_drifted_wording_is_alike_and_can_be_joined(a, b):
    assert alike(a, b)
    assert a.matches(joining_expect(a, b))
    assert b.matches(joining_expect(a, b))
    assert not error("RuntimeError: shapes do not match").matches(joining_expect(a, b))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (CPU, CPU),
        (CPU, error("RuntimeError: shapes do not match")),
        (error("AttributeError: no attribute 'bool'", 1), error("AttributeError: no attribute 'int'", 1)),
        (error("KeyError: gone", 1), error("TypeError: not callable", 1)),
        (error("AssertionError: empty", 1, None), error("AssertionError: too slow", 2, None)),
        (failing("a.py::t: KeyError: 1"), failing("a.py::u: KeyError: 1")),
        (Signature("signal", "killed by SIGSEGV"), Signature("signal", "killed by SIGBUS")),
    ],
)
def test_the_same_failure_and_unrelated_ones_are_not_alike(a, b):
    assert not alike(a, b)


def test_the_joining_regex_is_the_shared_words():
    assert joining_expect(CPU, GPU) == "RuntimeError:.*mat1 and mat2.*have the same dtype, but"


def test_texts_that_share_little_are_both_spelt_out():
    assert joining_expect(error("E: f(a)"), error("E: g.b")) == r"E: f\(a\)|E: g\.b"


TEXTS = st.lists(st.sampled_from(["Error:", "a", "size", "f(x)", "[1]", "\\d", "a|b", "*"]), min_size=1)


@settings(max_examples=50, deadline=None)
@given(TEXTS.map(" ".join), TEXTS.map(" ".join))
def test_the_joining_regex_always_matches_both(a, b):
    pattern = joining_expect(error(a), error(b))
    assert re.search(pattern, a)
    assert re.search(pattern, b)
