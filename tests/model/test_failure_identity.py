import pytest

from orchestrator.model.failure_identity import Likeness, likeness
from orchestrator.probe.classify import with_owners
from orchestrator.probe.logs.root import root_failure

SAME, DIFFERENT = Likeness.SAME, Likeness.DIFFERENT
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def traceback(error, stack="3 load"):
    """Each word of the stack is a line of the script, or a function of `lib` or of `other.`."""
    lines = ["Traceback (most recent call last):", '  File "r.py", line 1, in <module>']
    for depth, word in enumerate(stack.split()):
        package, _, function = word.rpartition(".")
        place = f'"/v/site-packages/{package or "lib"}/a.py", line {len(error) + depth}, in {function}'
        lines.append(f'  File "r.py", line {word}, in main' if word.isdigit() else f"  File {place}")
    return "\n".join([*lines, error, ""])


def compared(*logs):
    a, b = (
        with_owners(root_failure(log), lambda path: path.partition("/")[0] if "/" in path else None)
        for log in logs
    )
    assert likeness(a, b) is likeness(b, a)
    return likeness(a, b)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("3 load", "3 load", SAME),
        ("3 load", "4 load", DIFFERENT),
        ("3 9", "4 9", DIFFERENT),
        ("3 load", "3 load check", SAME),
        ("3 load", "3 wrapper load", SAME),
        ("3 load", "3 <listcomp> load", SAME),
        ("3 fit load check", "3 train load check", SAME),
        ("3 load", "3 save", Likeness.PROBABLY_SAME),
        ("3 load check", "3 save check", Likeness.PROBABLY_SAME),
        ("3 load", "3 other.save", Likeness.PROBABLY_DIFFERENT),
    ],
)
def test_one_message_is_told_apart_by_its_place(one, other, expected):
    assert compared(*(traceback("ValueError: invalid state", stack) for stack in (one, other))) is expected


@pytest.mark.parametrize(
    "error",
    ["ModuleNotFoundError: No module named 'imp'", "RecursionError: maximum recursion depth exceeded"],
)
def test_some_errors_are_the_same_wherever_they_strike(error):
    assert compared(traceback(error, "3 load"), traceback(error, "4 save")) is SAME


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("TypeError: Fields cannot not be made directly.", "TypeError: Fields cannot be made directly", SAME),
        ("ValueError: `rate` must be positive", "ValueError: The `rate` should be positive.", SAME),
        (
            "ValueError: illegal tensor layout",
            "ValueError: invalid tensor layout",
            Likeness.PROBABLY_DIFFERENT,
        ),
        ("ValueError: bad shape", "ValueError: bad dtype", DIFFERENT),
        ("ValueError: no layer of size (2, 3)", "ValueError: no layer of size (2, 3, 4)", DIFFERENT),
        ("ValueError: the size needs x < 3", "ValueError: the size needs x > 3", DIFFERENT),
        ("ValueError: no such option 'a'", "ValueError: no such option 'b'", DIFFERENT),
        ("ValueError: invalid state", "TypeError: invalid state", DIFFERENT),
        ("AssertionError: assert ready", "AssertionError: assert not ready", DIFFERENT),
        ("AssertionError: off by 0.0012345", "AssertionError: off by 0.0034567", SAME),
        ("AssertionError: off by 1.2345e-05", "AssertionError: off by 731.25678", DIFFERENT),
    ],
)
def test_two_messages_from_one_place(one, other, expected):
    assert compared(traceback(one), traceback(other)) is expected


def test_a_handler_that_words_every_error_alike_does_not_join_them():
    wrapper = traceback("RuntimeError: the step failed")
    key, shape = (
        traceback(error) + HANDLING + wrapper for error in ("KeyError: 'a'", "ValueError: bad shape")
    )
    assert (compared(key, shape), compared(key, key), compared(key, wrapper)) == (DIFFERENT, SAME, SAME)


def test_a_notebooks_error_is_that_of_its_cell_however_long_the_cell_is():
    def notebook(cell, error):
        code = "\n".join(f"x{line} = 1" for line in range(100))
        return traceback(
            f"nbclient.exceptions.CellExecutionError: An error occurred while executing the following cell:\n"
            f"{code}\n\n{error.partition(':')[0]:42}Traceback (most recent call last)\nCell In[{cell}], line 2\n"
            f"----> 2 lib.work()\n\nFile /v/site-packages/lib/a.py:9, in Model.work(self)\n----> 9 raise\n\n{error}"
        )

    found = root_failure(notebook(1, "KeyError: 'column'"))
    assert (found.text, found.frames[-1].function) == ("KeyError: 'column'", "work")
    assert compared(notebook(1, "ValueError: bad"), notebook(2, "ValueError: bad")) is DIFFERENT
