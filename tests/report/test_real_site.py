"""One site from real runs, read in Chromium at the width of a desk and of a phone."""

import json
import os
import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from orchestrator.system import folders
from tests.report import real_site
from tests.report.real_site import ADDRESS, paste
from tests.rigs.index import Index

pytestmark = pytest.mark.slow

NEW = "test_suite.Suite.test_b_work: KeyError: 'the new bug is 0.98765 off'"
SIZES = {"desk": {"width": 1200, "height": 700}, "phone": {"width": 360, "height": 560}}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The site's folder, and what the commands printed. All of pytest's processes share one."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "real-site"
    folder.mkdir(exist_ok=True)
    with folders.locked(folder):
        if not (record := folder / "said.json").exists():
            index = Index()
            try:
                record.write_text(json.dumps(real_site.build(folder, index)))
            finally:
                index.close()
    return folder / "site", json.loads(record.read_text())


@pytest.fixture(params=SIZES)
def read(request, visit, made):
    """Opens the front page, or that of a search by its name."""
    site, said = made

    def read(name=None, query=""):
        path = site / (f"findings/{said[name]}.html" if name else "index.html")
        return visit(path, query, viewport=SIZES[request.param])

    return read


def square(page, case, label):
    return page.locator(f"#{case} .grid").get_by_label(label)


def is_within_width(page, locator):
    boxes = [element.bounding_box() for element in locator.all()]
    return boxes and all(0 <= box["x"] <= page.viewport_size["width"] - box["width"] for box in boxes)


def test_a_new_test_leads_and_each_test_is_marked_with_its_own_cause(read):
    page = read()
    assert f"{NEW} (beside 1 known failure)" in page.inner_text(".news")
    assert "old bug" not in page.inner_text(".news") and f"{NEW} (and 1 more)" in page.inner_text(".ranges")
    square(page, "suite", "2 of 3 fail").click()
    assert page.locator(".cause").locator("h4, li, p").all_inner_texts() == [
        *["new", "test_suite.Suite.test_b_work"],
        "Bisected: lib 1.4 is the first bad version. It breaks test_suite.Suite.test_b_work.",
        *["known Declared: Upstream will not mend it.", "test_suite.Suite.test_a_old", "Not bisected."],
    ]
    assert page.locator(".cause summary code").all_inner_texts() == [
        NEW.partition(": ")[2],
        "ValueError: the old bug is 0.12345 off",
    ]
    assert page.locator("dialog .remark").count() == 0
    assert "What differs from lib 1.3, other 1.0" in page.inner_text("dialog")


def test_errors_have_the_numbers_that_were_printed_and_no_local_path(read, made):
    page = read()
    assert "the old bug is 0.12342 off" in page.inner_text("#suite .signatures")
    (cell := square(page, "suite", "fails D")).hover()
    assert NEW in cell.get_attribute("title")
    for path in (made[0] / "feed.xml", *made[0].rglob("*.html")):
        assert not re.search(r"(<|&lt;|u003c)float", text := path.read_text()), path
        assert str(made[0].parent) not in text


def test_a_page_says_what_replaced_a_removed_name_and_how_to_verify_a_fix(read, made):
    page = read("blame")
    assert "lib 1.4 warns: extra is deprecated. Use work." in page.inner_text(".removal")
    assert "-def extra():\n" in page.locator(".removal .removed").all_inner_texts()
    verify = f"firstbad verify {made[1]['blame'][:8]}"
    assert verify in page.locator(".next code").all_inner_texts() and verify in made[1]["show"]
    assert is_within_width(page, page.locator(".removal > *, .next button"))
    assert "verify" not in read("untrue").inner_text(".next")


def test_cells_that_never_passed_did_not_break_and_each_keeps_its_numbers(firstbad, index, visit):
    for minor in range(2):
        index.add("lib", f"1.{minor}", f"def work():\n    raise OSError('needs driver 5.{minor}.1')\n")
    firstbad.write("fine.py", "import lib\n")
    firstbad.write("never.py", "import lib\nlib.work()\n")
    for cases, code in [(["fine.py"], 0), (["fine.py", "never.py"], 1)]:
        firstbad.write("night.toml", f'cases = {cases}\n[axes]\nlib = ["1.0", "1.1"]\n')
        firstbad("run night.toml", code=code)
    firstbad("report --out site")
    for size in SIZES.values():
        page = visit(firstbad.folder / "site/index.html", viewport=size)
        assert page.inner_text(".news .verdict") == "2 cells have a new failure"
        assert "broke" not in page.inner_text("main") and "now fails" not in page.inner_text("main")
        messages = page.locator(".message").all_inner_texts()
        assert messages == ["OSError: needs driver 5.0.1 (the numbers vary by cell)"] * 3
        square(page, "never", "fails A").last.click()
        assert page.inner_text("dialog .root") == "OSError: needs driver 5.1.1"


def test_the_terminal_the_feed_and_the_markdown_tell_the_same_news(made):
    site, said = made
    feed = ElementTree.parse(site / "feed.xml")
    content = feed.findtext("{*}entry/{*}content")
    for news in (said["night"].partition("Newly failing:")[2], content):
        assert f"{NEW} (beside 1 known failure)" in news and "old bug" not in news
    links = [link.get("href") for link in feed.findall(".//{*}link")] + re.findall('href="(.*?)"', content)
    assert len(links) == 7 and all((site / link.removeprefix(ADDRESS)).exists() for link in links)
    assert all(link.startswith(ADDRESS) for link in links)
    assert "not run      1.1, which" in said["night"] and "not run      1.0" not in said["night"]
    assert "#### smoke\n\nWith other 1.1, torch 2.0." in said["markdown"]


def test_a_cell_links_to_the_finding_of_its_own_case_and_test(read):
    page = read()
    cells = [("smoke", "fails A"), ("late", "fails B"), ("suite", "fails D"), ("suite", "fails E")]
    front = page.url
    for case, label in cells:
        page.goto(front)
        square(page, case, label).click()
        page.locator("dialog a[href^=findings]").click()
        expect(page.locator("header .quiet")).to_contain_text(re.compile(f"^{case} .* from the matrix"))
    facts = page.inner_text(".facts")
    assert "ran and passed, apart from what is set aside" in facts and "1.1, which lib<1.4 also" in facts


def test_each_library_has_its_own_bounds_and_a_corrected_range_is_no_longer_untrue(read):
    page = read()
    page.get_by_role("navigation").get_by_text("Supported versions").click()
    tables = page.locator(".supported")
    assert tables.locator("h2").all_inner_texts() == [
        f"Supported versions for {n}" for n in ("alpha", "beta")
    ]
    verdicts = tables.locator("tbody td:last-child")
    assert verdicts.all_inner_texts() == ["holds", "holds", "untrue: should be >=1.1"]
    assert is_within_width(page, verdicts)

    page = read("untrue")
    assert "base 1.0, on Python 3.10: ValueError: too old" in page.inner_text(".facts")
    page.locator(".replaced a").click()
    expect(page.locator("h1")).to_have_text("No declared range was seen to fail.")
    rows = page.locator(".probes tbody th").all_inner_texts()
    assert rows[0] == "base 1.2, torch 2.0 on Python 3.11" and "base 1.1 on Python 3.10" in rows


def test_two_searches_with_one_culprit_each_have_a_dated_page_near_the_top(read, made):
    page = read()
    link = page.get_by_role("navigation").get_by_text("9 findings")
    expect(link).to_be_in_viewport()
    link.click()
    expect(page.locator(".findings li").first).to_be_in_viewport()
    for name, good in [("blame", "2024-04-15"), ("other blame", "2024-05-15")]:
        assert good in page.locator(f".findings li:has([href*='{made[1][name]}'])").inner_text()
    page = read("blame")
    sides = page.locator(".sides .verdict > :last-child").all_inner_texts()
    assert re.fullmatch(r"2024-04-15 \d{4}-\d\d-\d\d", " ".join(sides))
    assert "today" not in page.inner_text("main").lower()
    assert is_within_width(page, page.locator(".probes a, .culprits td"))


@pytest.mark.parametrize(("case", "label"), [("smoke", "A"), ("suite", "E")])
def test_a_findings_commands_pass_on_one_side_and_fail_on_the_other(
    visit, made, index, tmp_path, case, label
):
    real_site.first_releases(index)
    real_site.later_releases(index)
    page = visit(made[0] / "index.html")
    square(page, case, f"fails {label}").click()
    page.locator("dialog a[href^=findings]").click()
    page.get_by_role("link", name="Reproduce it").click()
    copied = []
    for button in page.locator("#reproduce").get_by_role("button", name="Copy").element_handles():
        button.click()
        copied.append(page.evaluate("getSelection().toString()"))
    assert "not for the site" not in page.content()

    (empty := tmp_path / "empty").mkdir()
    saved, good, bad = (paste(commands, empty) for commands in copied)
    assert (
        (saved.returncode, bad.returncode) == (0, 1)
        and "new bug" in bad.stderr
        and "new bug" not in good.stderr
    )
    if case == "smoke":
        assert good.returncode == 0
    else:
        assert "failures" not in good.stderr and "errors=1" in good.stderr and "the old bug" in good.stderr
        assert "still fails: test_suite.Suite.test_a_old" in page.inner_text("#reproduce")


def test_show_has_the_same_commands_and_they_overwrite_nothing(made, index, tmp_path):
    real_site.first_releases(index)
    real_site.later_releases(index)
    first, bad = made[1]["show"].partition("To reproduce it without firstbad")[2].split("# The bad side")
    assert paste(first, tmp_path).returncode == 0
    assert "has no attribute 'extra'" in paste(f"#{bad}", tmp_path).stderr
    (tmp_path / "late.py").write_text("mine")
    paste(first.partition("# The good side")[0], tmp_path)
    assert (tmp_path / "late.py").read_text() == "mine"


def test_a_plots_table_has_the_numbers_and_a_map_has_a_key_and_labels_that_stay(read):
    results = set(read("plot").locator(".probes .marked > :last-child").all_inner_texts())
    assert results == {"As before: 0.5", "Changed: 0.75"}
    page = read("map")
    key = page.locator(".key .chip").all_inner_texts()
    assert sorted(key) == sorted(set(page.locator(".pairs .chip").all_inner_texts())) and len(key) == 3
    assert NEW in page.inner_text(".signatures")
    results = page.locator(".probes tr", has_text="lib 1.4 with other 1.1").locator(".marked > :last-child")
    assert set(results.all_inner_texts()) == {f"Fails: {NEW}"}
    # This map is small, so its frame is made smaller still.
    frame = page.locator(".map")
    frame.evaluate("map => { map.style.cssText = 'width: 100px; height: 60px'; map.scrollTo(99, 99) }")
    assert frame.evaluate("map => Math.min(map.scrollTop, map.scrollLeft)") > 10
    top, left = (page.locator(f".pairs {part} th").last.bounding_box() for part in ("thead", "tbody"))
    assert top["y"] >= frame.bounding_box()["y"] and left["x"] >= frame.bounding_box()["x"]


def test_i_have_names_the_cases_that_block_and_a_version_that_the_matrix_lacks(read):
    page = read(query="?have:other=7.0")
    card = page.locator(".stack")
    assert "other 7.0 is not in this matrix" in card.locator(".warning").inner_text()
    card.get_by_label("other").select_option(label="1.0")
    card.get_by_label("lib").select_option(label="1.2")
    assert (
        "The nearest is lib 1.2, other 1.0, which is ruled out by suite (known failure)." in card.inner_text()
    )
    assert card.locator(".warning").count() == 0
    card.get_by_role("link").click()
    assert "Upstream will not mend it." in page.inner_text("dialog")
    assert read(query="?cell=0123456789").get_by_text("is not in the newest run").is_visible()


def test_a_panel_closes_only_when_asked_and_leaves_the_reader_where_they_were(read):
    page = read()
    page.locator(".stack").get_by_label("lib").select_option(label="1.0")
    cell, panel = square(page, "suite", "fails D"), page.locator("dialog")
    cell.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    cell.dblclick()
    text = panel.locator(".place").bounding_box()
    page.mouse.move(text["x"] + 80, text["y"] + 8)
    page.mouse.down()
    page.mouse.move(2, text["y"] + 8)
    page.mouse.up()
    panel.evaluate("panel => panel.scrollTo(0, 9999)")
    assert panel.evaluate("panel => panel.open && panel.scrollTop") > 50
    expect(panel.get_by_label("Close")).to_be_in_viewport(ratio=1)
    panel.get_by_label("Close").click()
    expect(cell).to_be_focused()
    assert page.evaluate("scrollY") == place > 0 and "have%3Alib=1.0" in page.url
    if page.viewport_size == SIZES["desk"]:
        cell.click()
        page.mouse.click(2, 200)
        expect(panel).to_be_hidden()
