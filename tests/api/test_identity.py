"""One failure is followed through rewordings and moves, and two that look alike stay two."""

import pytest

INVALID = "raise ValueError('invalid state')"


def boundary(done):
    return done["result"], done["last_good"], done["first_bad"]


def library(**functions):
    """Returns a module that calls each of these functions as it is imported."""
    return "".join(f"def {name}():\n    {body}\n{name}()\n" for name, body in functions.items())


@pytest.mark.slow
def test_one_message_from_two_functions_is_two_failures(bisect):
    fine, early, late = (
        library(load=load, save=save)
        for load, save in (("pass", "pass"), (INVALID, "pass"), ("pass", INVALID))
    )
    assert boundary(bisect([fine, early, early, fine, late])) == ("found", "1.3", "1.4")


@pytest.mark.slow
def test_a_function_that_was_renamed_has_the_same_failure(bisect):
    assert boundary(bisect(["", library(load=INVALID), library(read=INVALID)])) == ("found", "1.0", "1.1")


@pytest.mark.slow
def test_a_rewording_is_followed_only_where_no_pass_comes_between(bisect):
    first, second, third = (
        f"raise ValueError('cannot {verb} a tensor of this shape')" for verb in ("fold", "view", "reshape")
    )
    assert boundary(bisect(["", first, first, "", second, third])) == ("found", "1.3", "1.4")


@pytest.mark.slow
def test_the_error_that_a_runner_quotes_in_its_own_is_the_failure(bisect):
    key, shape = (
        f'raise RuntimeError("The task failed.\\n{error}")'
        for error in ("KeyError: 3", "ValueError: bad shape")
    )
    done = bisect(["", key, key, "", shape])
    assert (*boundary(done), done["signature"]) == ("found", "1.3", "1.4", "ValueError: bad shape")
