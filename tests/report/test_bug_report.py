"""`--markdown` stands alone: a reader who has only the report can reproduce the failure."""

import re

import pytest

from orchestrator.report.text import markup
from tests.report.real_site import paste

SEARCH = "bisect -p lib --good 1.4 --bad 1.5 --no-fix --markdown"
TEST = "import unittest, lib\nclass T(unittest.TestCase):\n    def test_it(self):\n        lib.work()\n"


def follow(report, folder, side):
    """Save the files that a report shows, and run the commands of one side."""
    for name, text in re.findall(r"(?s)### Reproducer: `(.*?)`\n\n```\w*\n(.*?)```", report):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return paste(re.search(rf"(?s)### To reproduce.*?The {side} side.*?```sh\n(.*?)```", report)[1], folder)


@pytest.mark.parametrize("runner", ["python", pytest.param("uv run python", marks=pytest.mark.slow)])
def test_make_test_can_be_repeated_from_the_report_alone(firstbad, lib, tmp_path, runner):
    firstbad.write("Makefile", f"test:\n\t{runner} -m unittest discover -s tests\n")
    firstbad.write("tests/test_it.py", TEST)
    firstbad.write("pyproject.toml", '[project]\nname = "app"\nversion = "1"\ndependencies = ["lib<1.5"]\n')
    firstbad.write("notes.txt", "private words")
    report = firstbad(SEARCH, "--override -- make test").out
    assert report.startswith("## lib 1.5 is the first bad version.") and "### Failing tests" in report
    assert "private words" not in report and "not shown here: `notes.txt`" in report
    assert "ValueError: the bug" in follow(report, tmp_path / "elsewhere", "bad").stderr
    assert follow(report, tmp_path / "elsewhere", "good").returncode == 0


def test_of_a_large_project_it_shows_the_files_that_fail(firstbad, lib):
    for number in range(20):
        firstbad.write(f"module{number}.py", "")
    firstbad.write("go.sh", "python repro.py\n")
    done = firstbad(SEARCH, "-- sh go.sh")
    assert re.findall("### Reproducer: `(.*)`", done.out) == ["go.sh", "repro.py"]
    assert "Run this in a copy of the project." in done.out and "attach what is needed" in done.err


def test_markdown_and_json_exclude_each_other(firstbad, lib):
    assert "not both" in firstbad("blame repro.py --good 2020-01-01 --markdown --json", code=2).err


def test_a_note_keeps_its_commands_and_no_other_markup():
    assert markup.prose("Run `a <b>` for <i> or *x*.") == "Run `a <b>` for \\<i> or \\*x\\*."
