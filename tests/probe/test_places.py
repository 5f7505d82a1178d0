"""Two failures that say the same are told apart by where they happen, even after lines have moved."""

import textwrap

import pytest

from orchestrator.model.failure_identity import Likeness, likeness
from tests.rigs.probing import probe

TWO_CHECKS = "if A:\n    {0}\nif B:\n    {0}\n"
IN_MAIN = "def main():\n" + textwrap.indent(TWO_CHECKS, "    ") + "if __name__ == '__main__':\n    {1}\n"


def failure(tmp_path, source, which="A", **launch):
    start = f"import os, sys, time; A, B = {which == 'A'}, {which == 'B'}\n"
    return probe(tmp_path, "exec python a.py", {"a.py": start + source}, **launch).signature


@pytest.mark.parametrize(
    "source",
    [
        *map(
            TWO_CHECKS.format, ["sys.exit(1)", "exit(1)", "os._exit(1)", "raise SystemExit(1)", "os.abort()"]
        ),
        IN_MAIN.format("return 1", "sys.exit(main())"),
        IN_MAIN.format("return 1", "raise SystemExit(main())"),
        IN_MAIN.format("raise SystemExit(1)", "main()"),
        IN_MAIN.format("raise NotImplementedError", "main()"),
        IN_MAIN.format("{}['key']", "main()"),
    ],
)
def test_one_ending_on_two_lines_is_two_failures_wherever_the_lines_move(tmp_path, source):
    first, second = (failure(tmp_path, source, which) for which in "AB")
    moved = failure(tmp_path, "# a remark\nC = 1\n" + source, "A")
    assert likeness(first, second) is likeness(moved, second, edited=True) is Likeness.DIFFERENT
    assert likeness(first, moved, edited=True) is Likeness.SAME


BEFORE = "def f(a, b):\n    x = a['k']\n    print(x)\n    y = b['k']\nf({}, {'k': 1})\n"


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"x = a['k']": 'x = a[\n        "k"  # the key\n    ]'}, Likeness.SAME),
        ({"x = ": "first = ", "print(x)": "print(first)"}, Likeness.SAME),
        ({"def f": "def g", "\nf(": "\ng("}, Likeness.SAME),
        ({"    x = a['k']\n    print(x)\n": "    print()\n    z = 1\n    x = a['k']\n"}, Likeness.SAME),
        ({"a['k']": "a.get('k')", "b['k']": "a['k']"}, Likeness.DIFFERENT),
        ({"a['k']": "a.get('k')\n    z = a['k']"}, Likeness.DIFFERENT),
    ],
)
def test_a_failing_statement_is_followed_through_edits(tmp_path, edits, expected):
    after = BEFORE
    for old, new in edits.items():
        after = after.replace(old, new)
    old, new = failure(tmp_path, BEFORE), failure(tmp_path, after)
    assert old.mark == new.mark
    assert likeness(old, new, edited=True) is likeness(new, old, edited=True) is expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loop", "expected"), [("if True", Likeness.DIFFERENT), ("while True", Likeness.SAME)]
)
def test_two_hangs_are_two_failures_unless_they_are_in_one_loop(tmp_path, loop, expected):
    source = f"{loop}:\n" + textwrap.indent(TWO_CHECKS.format("time.sleep(60)"), "    ")
    assert likeness(*(failure(tmp_path, source, which, timeout=1.5) for which in "AB")) is expected


def test_an_exit_within_a_test_has_the_words_that_it_has_without_the_agent(tmp_path):
    source = "import sys, unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n        sys.exit()\n"
    result = probe(tmp_path, "python -m unittest", {"test_a.py": source})
    assert result.signature.text == "test_a.T.test_a: SystemExit: sys.exit()"


def test_the_lines_of_one_assert_are_one_place_as_pytests_releases_report_different_ones(tmp_path):
    source = "def f():\n    assert (\n        (A and {}['key'])\n        or {}['key']\n    )\nf()\n"
    first, second = (failure(tmp_path, source, which) for which in "AB")
    assert first.frames != second.frames and likeness(first, second) is Likeness.SAME


SILENT = '[ "$W" != A ] || {0}\n[ "$W" != B ] || {0}\n'


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("sh run.sh", SILENT.format("exit 1")),
        ("bash ./run.sh", "end() {\n  true\n}\ntrap end EXIT\n" + SILENT.format("exit 1")),
        ("bash run.sh", "die() {\n  exit 1\n}\nmain() {\n" + SILENT.format("die") + "}\nmain\n"),
        ("sh run.sh", "set -eu\n" + SILENT.replace(" || {0}", "")),
        (SILENT.format("exit 1").replace("\n", "; "), ""),
    ],
)
def test_two_silent_exits_of_a_shell_are_two_failures(tmp_path, command, script):
    first, second, moved = (
        probe(tmp_path, command, {"run.sh": top + script}, env={"W": which}).signature
        for which, top in (("A", ""), ("B", ""), ("A", "# a remark\ntrue\n"))
    )
    assert first.text == second.text == "exit 1"
    assert likeness(first, second) is likeness(moved, second, edited=True) is Likeness.DIFFERENT
    assert likeness(first, moved, edited=True) is Likeness.SAME


def test_a_pythons_silent_exit_is_not_that_of_its_shell(tmp_path):
    files = {"a.py": "import os, sys\nsys.exit(os.environ['W'] == 'A')\n"}
    first, second = (probe(tmp_path, "python a.py && false", files, env={"W": w}).signature for w in "AB")
    assert first.text == second.text and likeness(first, second) is Likeness.DIFFERENT
