import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.model.errors import BadInput
from orchestrator.report.formats.frame import results_frame
from orchestrator.report.formats.markdown import update_between_markers
from orchestrator.report.formats.render import FORMATS, render
from tests.report.stores import NOW, add_findings, cells, entry, night, run

EVERY_OUTCOME = {"1": "pass", "2": "boom", "3": "skip", "4": "uninstallable", "5": "error", "6": None}
MARKERS = "<!-- firstbad:start -->{}<!-- firstbad:end -->"


def test_markdown_is_a_grid_with_a_letter_for_each_failure(store):
    results = ["pass", "boom", "bang", "boom", None]
    every = cells(a=["1", "2"], b=["1.9", "1.10", "2"])
    run(
        store,
        [entry(store, cell, result) for cell, result in zip(every, results, strict=False)],
        commit="abc1",
    )
    text = render(store, "markdown")
    assert (
        "| a ↓ b → | 1.9 | 1.10 | 2 |\n| :-- | :-: | :-: | :-: |\n| 1 | ✅ | ❌A | ❌B |\n| 2 | ❌A | ❔ |  |"
        in text
    )
    assert "**B**: bang" in text
    assert "at commit abc1" in text


def test_images_of_one_repository_go_by_their_tags_beside_the_venv(store):
    images = ["none", "registry.test:5000/pytorch:24.01-py3", "registry.test:5000/pytorch:24.02-py3"]
    run(store, [entry(store, {"image": image}, "pass") for image in images])
    assert "| image → | venv | 24.01-py3 | 24.02-py3 |" in render(store, "markdown")


def test_markup_in_names_and_messages_stays_text_in_markdown(store):
    message = "<img src=x> | [a](b) `c` **d** __e__ &amp; ~~f~~ <!-- firstbad:end -->"
    run(store, [entry(store, {"env": value}, message, "<b>*x*") for value in ("a|b", "c\nd")])
    text = render(store, "markdown")
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    spans = [span for token in page for span in token.children or ()]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close"}
    assert {f": {message}", "<b>*x*", "a|b", "c d"} <= {span.content for span in spans}
    assert "<!-- firstbad:end -->" not in text


def test_csv_has_a_row_for_each_cell_and_no_formula(store):
    run(store, [entry(store, {"lib": "1.10", "@x": "+1"}, '=SUM(1,"2")'), entry(store, {"lib": "2"}, None)])
    failed, missed = csv.DictReader(io.StringIO(render(store, "csv")))
    assert (failed["lib"], failed["'@x"], failed["signature"]) == ("1.10", "'+1", '\'=SUM(1,"2")')
    assert (failed["outcome"], missed["outcome"]) == ("fail", "")


def test_junit_counts_each_outcome_and_survives_control_characters(store):
    entries = [entry(store, {"lib": value}, result) for value, result in EVERY_OUTCOME.items()]
    known = entry(store, {"lib": "7"}, "boom", marks=["declared", "known"])
    run(store, [*entries, known, entry(store, {"lib": "8"}, "\x1b[31m<a>\x00]]>\x1b[0m")])
    suite = ElementTree.fromstring(render(store, "junit")).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["8", "2", "1", "4"]
    assert suite.find("testcase[@name='lib 8']/failure").text == "<a>]]>"


def test_json_has_the_cells_the_changes_and_the_findings(store):
    night(store, 1, {"1": "pass"})
    night(store, 0, EVERY_OUTCOME, commit="abc1")
    add_findings(store)
    document = json.loads(render(store, "json"))
    (matrix,) = document["matrices"]
    assert (document["schema"], matrix["commit"], len(document["findings"])) == (1, "abc1", 3)
    assert [cell["outcome"] for cell in matrix["cells"]] == [
        "pass",
        "fail",
        "skip",
        "uninstallable",
        "error",
        None,
    ]
    assert matrix["changes"]["newly_failing"][0]["moves"] == [{"name": "lib", "before": "1", "after": "2"}]
    assert matrix["signatures"][0]["mark"] == matrix["cells"][1]["mark"]


@pytest.mark.parametrize(
    ("results", "message", "green"),
    [
        (["pass", "uninstallable"], "1 passing", True),
        (["pass", "boom"], "1 passing, 1 failing", False),
        (["pass", None], "1 passing, 1 unmeasured", False),
        (["skip", "skip"], "nothing measured", False),
    ],
)
def test_the_badge_is_green_only_when_all_was_measured_and_passed(store, results, message, green):
    night(store, 0, dict(zip("12", results, strict=True)), matrix='a<"b')
    svg = render(store, "badge")
    assert ElementTree.fromstring(svg).get("aria-label") == f'a<"b: {message}'
    assert ("#1a7f4b" in svg) == green


def test_the_frame_has_a_column_for_each_axis(store):
    assert results_frame(store).empty
    night(store, 0, {"1.10": "pass", "2": None})
    run(store, [entry(store, {"host": "3"}, "boom")], matrix="other")
    frame = results_frame(store, "nightly")
    assert (list(frame["lib"]), frame["measured"][0], list(frame["outcome"].isna())) == (
        ["1.10", "2"],
        NOW,
        [False, True],
    )
    assert results_frame(store).iloc[2][["matrix", "axis:host", "host"]].tolist() == ["other", "3", "box1"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_of_one_matrix_says_nothing_of_the_rest(store, format):
    run(store, [entry(store, {}, "pass")])
    night(store, 0, {"1": "unreleased"}, matrix="private")
    add_findings(store)
    text = render(store, format, "nightly")
    assert "nightly" in text
    assert not any(word in text for word in ("private", "unreleased", "vmap_mask"))


def test_the_documented_schema_is_the_real_one(store):
    night(store, 0, {"1": "pass"})
    add_findings(store)
    document = json.loads(render(store, "json"))
    matrix = document["matrices"][0]
    manual = (Path(__file__).parents[2] / "docs/reference/json.md").read_text()
    for title, real in [
        ("Matrix", matrix),
        ("Cell", matrix["cells"][0]),
        ("Finding", document["findings"][0]),
    ]:
        section = manual.split(f"### {title}\n")[1].split("\n#")[0]
        first_column = "".join(re.findall(r"(?m)^\|[^|]*", section))
        assert set(re.findall(r"`(\w+)`", first_column)) == set(real)


def test_findings_without_a_run_make_a_report_in_every_format(store):
    add_findings(store)
    assert "transformers 4.54.1 is the first bad version." in render(store, "markdown")
    assert json.loads(render(store, "json"))["matrices"] == []
    assert len(render(store, "csv").splitlines()) == 1
    assert ElementTree.fromstring(render(store, "junit")).get("tests") == "0"
    assert "3 findings" in render(store, "badge")


def test_bad_requests_say_what_to_do(store):
    with pytest.raises(BadInput, match="no results"):
        render(store, "json")
    night(store, 0, {"1": "pass"})
    with pytest.raises(BadInput, match="Did you mean nightly"):
        render(store, "json", "nightyl")
    with pytest.raises(BadInput, match="Did you mean markdown"):
        render(store, "markdwon")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_what_is_between_the_markers_changes(tmp_path, ending):
    def readme(table):
        return b"caf\xe9" + f"\n{MARKERS.format(table)}\nrest".replace("\n", ending).encode()

    real, link = tmp_path / "real.md", tmp_path / "README.md"
    real.write_bytes(readme("old"))
    real.chmod(0o640)
    link.symlink_to(real)
    for _ in range(2):
        update_between_markers(link, "✅ \\1\nb\n")
    assert real.read_bytes() == readme("\n\n✅ \\1\nb\n\n")
    assert (real.stat().st_mode & 0o777, sorted(tmp_path.iterdir())) == (0o640, [link, real])


@pytest.mark.parametrize("text", ["", MARKERS * 2, "<!-- firstbad:end --><!-- firstbad:start -->"])
def test_a_file_without_one_pair_of_markers_is_left_alone(tmp_path, text):
    path = tmp_path / "README.md"
    path.write_text(text)
    with pytest.raises(BadInput, match="once each"):
        update_between_markers(path, "table")
    assert path.read_text() == text


def test_a_read_only_file_keeps_its_table(tmp_path):
    path, text = tmp_path / "README.md", "<!-- firstbad:start -->old<!-- firstbad:end -->"
    path.write_text(text)
    path.chmod(0o444)
    with pytest.raises(BadInput, match="read-only"):
        update_between_markers(path, "new")
    assert path.read_text() == text
