"""The site in real Chromium, opened from a file."""

import shlex
from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from orchestrator.model.finding import Culprit, ExplainedFailure, Mark, Step, Verdict
from orchestrator.model.lock import Move
from orchestrator.model.quantity import Compared, Difference, Quantity, ValueShift
from orchestrator.model.run import About
from orchestrator.model.signature import of_tests
from orchestrator.report.site.pages import write_site
from orchestrator.store.store import Store
from tests.report import stores
from tests.report.stores import (
    CACHE,
    NOW,
    TORCH,
    TRANSFORMERS,
    days_ago,
    entry,
    finding,
    lock,
    night,
    run,
    signature,
    suite_entry,
)

ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
INSTALL = "uv pip install"
PHONE = {"width": 360, "height": 640}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    with Store(folder / "store") as store:
        stores.add_training_matrix(store)
        stores.add_findings(store)
        return write_site(store, folder / "site", with_logs=True)


def grid(page, case):
    return page.locator(f"#{case} .grid tr").evaluate_all(ROWS)[1:]


def test_the_page_opens_with_the_answer_which_leads_to_the_cell(visit, site):
    page = visit(site)
    assert page.locator(".news .verdict").inner_text() == "10 cells broke"
    assert page.text_content(".stack code").startswith(
        f"{INSTALL} torch==2.16.0 transformers==5.5.4 deepspeed==0.20.3"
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
    page.keyboard.press("Escape")
    page.wait_for_url(lambda address: "cell=" not in address)
    expect(page.locator("#train_step .grid :focus")).to_have_count(1)
    page.keyboard.press("ArrowRight")
    assert page.locator(":focus").get_attribute("aria-label") == "fails C"


def test_on_a_dark_phone_weeks_later_it_fits_and_warns(visit, site):
    later = NOW + timedelta(days=20, hours=1)
    page = visit(site, now=later, viewport=PHONE, color_scheme="dark")
    expect(page.locator(".stack .command button")).to_be_in_viewport(ratio=1)
    assert "last ran 20 days ago" in page.inner_text(".stale:visible")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 23)"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_text("transformers 4.54.1 is the first bad version.").click()
    assert page.locator(".strip .edge .value").all_inner_texts() == ["4.54.1", "5.0.0"]
    assert page.locator(".moves tbody tr").evaluate_all(ROWS) == [
        ["transformers", "4.54.0", "4.54.1", "culprit"]
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_back_returns_to_the_view_before_and_a_copied_address_opens_at_its_view(visit, site):
    page = visit(site, viewport=PHONE)
    case, views = page.locator("#train_step"), []
    for label, value in [("Columns", "torch"), ("Rows", "deepspeed"), ("transformers", "5.6.0")]:
        views.append(grid(page, "train_step"))
        case.get_by_label(label, exact=True).select_option(label=value)
    last, query = grid(page, "train_step"), page.url.partition("index.html")[2]
    for address in (query, query.partition("#")[0]):
        copied = visit(site, address, viewport=PHONE)
        assert grid(copied, "train_step") == last
        expect(copied.locator("#train_step .grid")).to_be_in_viewport(ratio=0.5)
    for view in reversed(views):
        page.go_back()
        assert grid(page, "train_step") == view != last


def test_back_closes_a_cell_and_gives_the_focus_back_to_its_square(visit, site):
    page = visit(site)
    case = page.locator("#train_step")
    case.get_by_label("Columns").select_option("torch")
    square = case.locator("button.flaky")
    square.click()
    address = page.url
    page.go_back()
    expect(square).to_be_focused()
    expect(square).to_be_in_viewport()
    page.go_forward()
    page.get_by_label("Close").click()
    expect(square).to_be_focused()
    assert "cell=" not in page.url and "columns=torch" in page.url

    copied = visit(site, address.partition("index.html")[2])
    copied.keyboard.press("Escape")
    expect(copied.locator("#train_step button.flaky")).to_be_focused()


def test_a_reader_fixes_an_axis_and_gets_the_newest_stack_with_it(visit, site):
    page = visit(site)
    card = page.locator(".stack")
    newest = card.locator("code").text_content()
    assert newest == visit(site, java_script_enabled=False).text_content(".stack code")
    card.get_by_label("torch", exact=True).select_option(label="2.5.1")
    page.reload()
    assert card.locator("dd").all_inner_texts() == ["3.11", "2.5.1", "5.0.0", "0.18.2"]
    assert card.locator("code").text_content().startswith(f"{INSTALL} torch==2.5.1 transformers==5.0.0 ")
    card.get_by_label("transformers", exact=True).select_option(label="5.6.0")
    assert "None is known" in card.inner_text() and card.locator("code").count() == 0
    page.go_back()
    expect(card.locator("h2")).to_contain_text("given torch 2.5.1")


def test_each_test_of_a_suite_has_its_own_cause_from_whichever_night_found_it(visit, store, tmp_path):
    tests = {f"t.py::ok[{n}]": "pass" for n in range(409)} | {"t.py::gpu": "skip"}
    old, new = {"t.py::c": "old"}, {"t.py::a[x: y]": "boom", "t.py::b": "boom"}
    cells = [
        suite_entry(store, {"lib": value}, tests | dict.fromkeys(old | new, "pass") | failing)
        for value, failing in [("1", {}), ("2", old), ("3", old | new)]
    ]

    def found(failing, good, bad, days):
        error = of_tests({test: signature(text) for test, text in failing.items()})
        culprits = (Culprit("lib", good, bad, bad),)
        cause = ExplainedFailure(tuple(failing), error, Verdict.FOUND, culprits=culprits)
        return finding(failures=(cause,), culprits=culprits, matrix="nightly", created=days_ago(days))

    run(store, cells[:2], 1, findings=(found(old, "1", "2", 1),))
    run(store, cells, findings=(found(new, "2", "3", 0),))
    page = visit(write_site(store, tmp_path / "site"))
    assert page.locator(".stack dt").all_inner_texts() == ["lib", "python"]
    page.get_by_text("3 of 412 fail").click()
    assert page.locator(".cause").locator("h4, summary, li, a").all_inner_texts() == [
        *["new", "2 tests boom", "t.py::a[x: y]", "t.py::b"],
        "The culprit is lib 3. It breaks t.py::a[x: y] and 1 more.",
        *["known It failed in an earlier run.", "1 test old", "t.py::c"],
        "The culprit is lib 2. It breaks t.py::c.",
    ]


def test_a_long_install_command_is_folded_between_lines_and_copied_whole(visit, store, tmp_path):
    cell, many = {"lib": "1"}, {f"package-{n}": "1.0" for n in range(60)}
    run(store, [entry(store, cell, "pass", lock=lock(cell, many))])
    page = visit(write_site(store, tmp_path / "site"), viewport=PHONE)
    code = page.locator(".stack code")
    lines = "code => code.getBoundingClientRect().height / parseFloat(getComputedStyle(code).lineHeight)"
    assert code.evaluate(lines) == pytest.approx(4, abs=0.05) and "package-59==1.0" in code.text_content()
    page.get_by_text("Show all").click()
    assert code.evaluate("code => code.scrollHeight - code.clientHeight") == 0


def test_a_dead_shards_cells_are_marked_and_long_errors_and_logs_can_be_read(visit, store, tmp_path):
    long = replace(
        signature("ValueError: a long ... #123456"), printed="ValueError: a long story, and its end"
    )
    night(store, 2, {"1": "pass"}, shard=(1, 2))
    run(store, [entry(store, {"lib": "2"}, "boom", signature=long, log="█ café")], 2, shard=(2, 2))
    night(store, 0, {"1": "pass"}, shard=(1, 2), axes={"lib": ("1", "2")})
    page = visit(write_site(store, tmp_path / "site", with_logs=True))
    assert "stands in for 1 cell, marked as stale" in page.inner_text(".warning:visible")
    page.locator(".ranges summary").click()
    assert "and its end" in page.inner_text(".ranges")
    page.locator(".grid").get_by_label("fails A, stale").click()
    assert "This result is stale" in page.inner_text("dialog")
    page.get_by_text("Full log").click()
    assert (page.evaluate("document.characterSet"), page.inner_text("body")) == ("UTF-8", "█ café")


def test_a_blames_page_has_its_sides_its_boundary_and_one_count_of_probes(visit, store, tmp_path):
    good, bad, mixed = (entry(store, {"lib": "1"}, result).probe.id for result in ("pass", "boom", "boom"))
    steps = [
        ("good", good, Mark.GOOD, "ends"),
        ("bad", bad, Mark.BAD, "ends"),
        ("lib", mixed, Mark.BAD, "cross"),
    ]
    steps.append(("lib 3", mixed, Mark.BAD, "narrow"))
    culprits = (Culprit("lib", "1", "4", "3"),)
    blame = finding(
        sides=("2025-05-14", "today"),
        steps=tuple(Step(*step) for step in steps),
        good_probe=good,
        bad_probe=bad,
        culprits=culprits,
        failures=(ExplainedFailure((), signature("boom"), Verdict.FOUND, last_good="2", culprits=culprits),),
        moved=(Move("lib", "1", "4"),),
    )
    store.add_finding(blame)
    page = visit(write_site(store, tmp_path / "site").parent / f"findings/{blame.id}.html")
    assert page.locator(".sides .verdict > :last-child").all_inner_texts() == [
        "2025-05-14",
        f"{NOW:%Y-%m-%d}",
    ]
    assert page.locator(".culprits tbody tr").evaluate_all(ROWS) == [["lib", "2", "3", "1", "4"]]
    rows = page.locator(".probes tbody tr").evaluate_all(ROWS)
    assert "3 probes" in page.inner_text("header") and len(rows) == 3
    assert rows[2][1:4] == ["The good side, with lib 4", "✕Fails", "To tell which package it is"]
    page.get_by_text("Copy").first.click()
    assert page.evaluate("getSelection().toString()") == f"firstbad show {blame.id[:8]}"


def test_a_shift_is_plotted_with_its_noise_band_and_fits_a_phone(visit, store, tmp_path):
    shift = ValueShift("lib", "2", "3", Difference("time", "1 s", "3 s", "time", 0, 1.0, 3.0, 5, 0.1), "lib")
    points = ("1", (0.9, 1.1)), ("2", (1.0,)), ("3", (2.9, 3.1))
    compared = Compared(Quantity("time"), (shift,), shift, points=points)
    found = finding(axis="lib", culprit="lib", last_good="2", first_bad="3", compared=compared)
    store.add_finding(found)
    page = visit(write_site(store, tmp_path / "site").parent / f"findings/{found.id}.html", viewport=PHONE)
    assert page.inner_text("h1") == "lib 3 makes it slower: 1 s → 3 s."
    band, edge, first, second, third = (
        one.bounding_box() for one in page.locator(".plot :is(.band, .edge, circle:not(.run))").all()
    )
    assert third["y"] < band["y"] < first["y"] == second["y"] < band["y"] + band["height"]
    assert second["x"] < edge["x"] < third["x"] < PHONE["width"]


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
