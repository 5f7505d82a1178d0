"""The site in real Chromium, opened from a file."""

import shlex
from datetime import timedelta

import pytest

from orchestrator.model.run import About
from orchestrator.report.site import write_site
from orchestrator.store.store import Store
from tests.report import stores
from tests.report.stores import CACHE, NOW, TORCH, TRANSFORMERS, entry, finding, night, run, signature

ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    with Store(folder / "store") as store:
        stores.add_training_matrix(store)
        stores.add_findings(store)
        return write_site(store, folder / "site", with_logs=True)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards holds it to having had no error and asked for nothing but files."""
    pages, faults = [], []

    def open_page(index, query="", now=None, **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(10_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        if now:
            page.clock.set_fixed_time(now)
        page.goto(index.as_uri() + query)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def grid(page, case):
    return page.locator(f"#{case} .grid tr").evaluate_all(ROWS)[1:]


def test_the_page_opens_with_the_answer_which_leads_to_the_cell(visit, site):
    page = visit(site)
    assert page.locator(".news .verdict").inner_text() == "11 cells broke"
    assert (
        page.locator(".stack code").text_content()
        == "uv pip install torch==2.16.0 transformers==5.5.4 deepspeed==0.20.3"
    )
    assert "Fails with torch 2.6.0 to 2.16.0 and transformers 4.54.1 to 4.57.6." in page.inner_text(".ranges")
    assert page.locator(".stale").is_hidden()

    page.locator(".news a").first.click()
    page.reload()
    panel = page.locator("dialog[open]")
    for shown in (CACHE, "masking_utils.py:392", "transformers 5.5.4 → 5.6.0", "box1", "4 distributions"):
        assert shown in panel.inner_text()
    assert panel.locator(".command code").text_content() == (
        "firstbad run matrix/nightly.toml --case train_step --cell python=3.11 --cell torch=2.6.0 "
        "--cell transformers=5.6.0 --cell deepspeed=none --rerun"
    )
    panel.get_by_text("Full log").click()
    assert page.inner_text("body") == "log of train_step"


def test_without_javascript_the_same_grids_read_and_each_state_has_its_own_shape(visit, site):
    plain = visit(site, java_script_enabled=False)
    rows = grid(plain, "train_step")
    assert rows == grid(visit(site), "train_step")
    assert rows[:4] == [
        ["torch", *TRANSFORMERS],
        ["deepspeed none"],
        ["2.5.1", *"✓" * 8, "⊘", "⊘"],
        ["2.6.0", *"✓" * 9, "✕C"],
    ]
    assert len(set(plain.locator(".key .chip:not(.plain)").all_inner_texts())) == 8
    assert plain.locator("#train_step .grid .overridden").count() == 10


def test_the_address_keeps_the_readers_axes_and_filters(visit, site):
    page = visit(site)
    case = page.locator("#vmap_mask")
    case.get_by_label("Columns").select_option("torch")
    case.get_by_label("Rows").select_option("deepspeed")
    case.get_by_label("transformers", exact=True).select_option(label="4.54.1")
    expected = [
        ["deepspeed", *TORCH],
        ["none", "✓", "✕A", "✕A", "✕A", "✕A"],
        ["0.18.2", "✓", "✕A", "✕A", "✕A", "⊗B"],
        ["0.20.3", "", "✕A", "✕A", "✕A", "✕A"],
    ]
    assert grid(page, "vmap_mask") == expected
    page.reload()
    assert grid(page, "vmap_mask") == expected

    case.get_by_label("host kind").select_option(label=str(stores.GPU))
    assert [row[0] for row in grid(page, "vmap_mask")] == ["deepspeed", "0.20.3"]


def test_equal_neighbours_collapse_and_each_can_still_be_opened(visit, site):
    page = visit(site, "?vmap_mask.only.deepspeed=0.20.3&vmap_mask.rows=gone&cell=gone")
    page.locator("#vmap_mask").get_by_label("Collapse to ranges").check()
    assert grid(page, "vmap_mask") == [
        ["torch", "4.50.0 to 4.54.0", "4.54.1 to 4.57.6", "5.0.0 to 5.6.0"],
        ["2.6.0 to 2.16.0", "✓", "✕A", "✓"],
    ]
    page.locator("#vmap_mask button.fail").click()
    page.get_by_label("One of 12 cells").select_option(label="torch 2.8.0, transformers 4.55.4")
    assert "torch 2.8.0 transformers 4.55.4" in page.inner_text("dialog .place")


def test_the_keyboard_reaches_a_cell_and_its_history(visit, site):
    page = visit(site)
    page.locator("#train_step").get_by_label("Collapse to ranges").focus()
    for key in ["Tab", *["ArrowDown"] * 14, "End", "ArrowLeft", "Enter"]:
        page.keyboard.press(key)
    assert "torch 2.16.0 transformers 5.5.4 deepspeed 0.20.3" in page.inner_text("dialog .place")
    assert page.locator("dialog .history .chip").all_inner_texts() == ["✓", "✕C", "✓"]
    for key in ["Escape", "ArrowRight"]:
        page.keyboard.press(key)
    assert page.locator(":focus").get_attribute("aria-label") == "fails C"


def test_on_a_dark_phone_weeks_later_it_fits_and_warns(visit, site):
    later = NOW + timedelta(days=20, hours=1)
    page = visit(site, now=later, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert "last ran 20 days ago" in page.inner_text(".stale:visible")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 23)"
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_text("transformers 4.54.1 is the first bad version.").click()
    assert page.locator(".strip .edge .value").all_inner_texts() == ["4.54.1", "5.0.0"]
    assert page.locator(".moves tbody tr").evaluate_all(ROWS) == [
        ["transformers", "4.54.0", "4.54.1", "culprit"]
    ]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_markup_in_results_stays_text_in_matrices_of_any_shape(visit, store, tmp_path):
    markup = "</script></noscript><img src=x> ' \" --x"
    about = {markup: About(markup, "javascript:void 0")}
    run(store, [entry(store, {"env": markup}, markup, markup)], matrix=markup, cases=about, spec="my m.toml")
    run(store, [entry(store, {}, "pass")], matrix="bare")
    night(store, 0, {"1": "pass", "2": None})
    store.add_finding(finding(axis=markup, first_bad=markup, signature=signature(markup), notes=(markup,)))
    page = visit(write_site(store, tmp_path / "site"))

    assert page.locator(".grid button").all_inner_texts() == ["✕A", "✓", "✓", "?"]
    page.locator("button.fail").click()
    assert page.text_content("dialog .root") == markup
    assert shlex.split(page.text_content("dialog .command code")) == [
        *["firstbad", "run", "my m.toml", "--case", markup, "--cell", f"env={markup}", "--rerun"]
    ]
    assert page.locator("img, [href^=javascript]").count() == 0
    page.keyboard.press("Escape")
    page.locator(".findings a").click()
    assert (page.text_content(".root"), page.locator("img").count()) == (markup, 0)
