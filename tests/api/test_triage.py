"""`firstbad triage`, from the text of an issue to the answer."""

import io
import sys

import pytest
from markdown_it import MarkdownIt

from orchestrator.report.text import markup
from orchestrator.spec.issues.report import MAX_BYTES
from tests.rigs import pythons

ISSUE = "lib 1.6 raises `ValueError: the bug`.\n\n```python\nimport lib\nlib.work()\n```\n"


@pytest.mark.slow
def test_a_report_with_no_good_version_is_answered_from_an_earlier_time(firstbad, index, lib):
    index.add("lib", "1.8", "def work(): pass\n", uploaded="2021-01-01")
    firstbad.write("issue.md", f"{ISSUE}It worked with lib 1.5.")
    done = firstbad.json("triage issue.md --yes")
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]] == [("lib", "1.5")]
    assert "good_by_date" in done["note_codes"]
    assert "lib 1.8" in done.note("newest_passes")
    assert (done["report"]["failed"], done["report"]["worked"]) == ({"lib": "1.6"}, {"lib": "1.5"})


def test_another_error_than_the_reported_one_is_not_searched_for(firstbad, lib):
    firstbad.write("issue.md", ISSUE.replace("the bug", "another bug") + "lib 1.0 works.")
    done = firstbad.json("triage issue.md --yes", code=3)
    assert (done["result"], done["culprits"]) == ("inconclusive", [])
    assert {probe["cell"]["env"] for probe in done["probes"]} == {"bad"}
    assert any("pip freeze" in question for question in done["questions"])


@pytest.mark.slow
def test_the_runs_decide_which_of_the_named_versions_has_the_error(firstbad, lib):
    firstbad.write("issue.md", ISSUE.replace("lib 1.6", "lib 1.2") + "I also have lib 1.6.")
    done = firstbad.json("triage issue.md --yes")
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]] == [("lib", "1.5")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "versions",
    [
        "app 1.0 fails with base 2.0, and works with base 1.0.",
        "Works:\n```\napp==1.0\nbase==1.0\n```\nBroken:\n```\napp==1.0\nbase==2.0\n```",
    ],
    ids=["prose", "sorted pins"],
)
def test_what_a_contradictory_list_leaves_out_is_not_blamed(firstbad, index, versions):
    index.add("helper", "1.0", "")
    index.add("base", "1.0", "def work(): pass\n")
    index.add("base", "2.0", "def work(): raise ValueError('the bug')\n")
    index.add("app", "1.0", "import helper, base\nbase.work()\n", requires=["helper", "base<2"])
    firstbad.write("issue.md", f"{versions}\n```\nimport app, base\n```")
    done = firstbad.json("triage issue.md --yes")
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]] == [("base", "2.0")]


def test_a_missing_package_is_not_taken_for_an_error_that_the_report_leaves_out(firstbad, index):
    index.add("lib", "1.0", "")
    index.add("lib", "1.1", "import undeclared\n")
    firstbad.write("issue.md", "lib 1.1 is slow, and lib 1.0 is fine.\n```\nimport lib\n```")
    done = firstbad.json("triage issue.md --yes", code=3)
    assert (done["result"], done["culprits"]) == ("inconclusive", [])


@pytest.mark.parametrize(("module", "advice"), [("yaml", ["pyyaml"]), ("mine", [])])
def test_a_well_known_package_that_the_script_lacks_is_suggested(firstbad, index, module, advice):
    index.add("lib", "1.6", f"import {module}\n")
    firstbad.write("issue.md", ISSUE)
    done = firstbad.json("triage issue.md --yes", code=3)
    assert [note for note in done["notes"] if "--with" in note] == [
        f"If the case needs {name}, add its package with --with." for name in advice
    ]


@pytest.mark.slow
def test_the_nearest_python_stands_in_for_one_that_cannot_be_had(firstbad, index):
    pythons.installed("3.9")
    index.add("lib", "1.0", "", uploaded="2024-01-01")
    index.add("lib", "1.1", "import sys\nassert sys.version_info >= (3, 10)\n", uploaded="2024-02-01")
    firstbad.write("issue.md", "lib 1.1 fails on Python 3.5, and lib 1.0 is fine.\n```\nimport lib\n```")
    done = firstbad.json("triage issue.md --yes")
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]] == [("lib", "1.1")]
    assert "Python 3.5 is not installed" in " ".join(done["notes"])


def test_an_import_is_not_installed_if_its_namesake_lacks_the_version(firstbad, lib):
    firstbad.write("issue.md", ISSUE.replace("lib 1.6", "Version 0.3"))
    refused = firstbad("triage issue.md --yes", code=2).err
    assert "No index has lib 0.3" in refused


def test_nothing_runs_until_the_user_has_seen_it_and_agreed(firstbad, index, monkeypatch):
    firstbad.write("issue.md", ISSUE)
    assert firstbad.json("triage issue.md --dry-run")["report"]["code"] == "import lib\nlib.work()\n"
    refused = firstbad("triage issue.md", code=2).err
    assert "| lib.work()" in refused
    assert "--yes" in refused
    monkeypatch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})("\n"))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Nothing was run" in firstbad("triage issue.md", code=130).err
    assert [path.name for path in firstbad.folder.iterdir()] == ["issue.md"]


def test_an_incomplete_report_becomes_a_case_and_questions(firstbad):
    firstbad.write("issue.md", "numpy 2.0.1 gives\n\nValueError: <img src=x> [a](b) @all `` **c**\n")
    mine = firstbad.write("case-issue.py", "mine")
    reply = firstbad("triage issue.md --markdown", code=2).out
    page = MarkdownIt().render(reply)
    assert "no code to run" in page
    assert "<code>ValueError: &lt;img src=x&gt; [a](b) @all `` **c**</code>" in page
    done = firstbad.json("triage issue.md", code=2)
    assert (done["report"]["missing"], done["case_file"]) == (["code"], "case-issue-2.py")
    assert '["numpy==2.0.1"]' in (firstbad.folder / "case-issue-2.py").read_text()
    assert mine.read_text() == "mine"


def test_an_error_in_a_headline_makes_no_link_and_notifies_nobody():
    page = MarkdownIt().renderInline(markup.plain("ask @some_one, see #12 or `https://a.example/b_c`: x@y"))
    assert (
        page
        == "ask <code>@some_one</code>, see <code>#12</code> or `<code>https://a.example/b_c</code>`: x@y"
    )


def test_a_huge_report_is_refused(firstbad):
    firstbad.write("issue.md", "a" * (MAX_BYTES + 1))
    assert "over the limit of 500,000 bytes" in firstbad("triage issue.md", code=2).err
