"""The files of a site. What they do in a browser is in test_page.py."""

import json
import threading

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Bound, Culprit, Declared, ExplainedFailure, Verdict
from orchestrator.model.finding import Tested as Release
from orchestrator.model.signature import Signature
from orchestrator.report.publication import gather
from orchestrator.report.site.folder import MANIFEST, replace_site
from orchestrator.report.site.pages import write_site
from orchestrator.report.site.search_story import strip
from orchestrator.store.store import Store
from tests.report.stores import add_findings, days_ago, entry, finding, night, run

ALWAYS = {"index.html", "results.json", "badge.json", "badge.svg", "feed.xml", "firstbad-files.json"}


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_a_later_site_withdraws_logs_and_pages_but_keeps_other_peoples_files(store, tmp_path):
    out = tmp_path / "site"
    logged = entry(store, {"lib": "1"}, "boom", log="a long story")
    run(store, [logged])
    add_findings(store)
    write_site(store, out, with_logs=True)
    assert (out / "logs" / f"{logged.probe.id}.txt").read_text() == "a long story"
    (out / "logs" / "mine.txt").write_text("mine")

    assert write_site(store, out, "nightly") == out / "index.html"
    assert names(out) == {*ALWAYS, "logs", "logs/mine.txt"}
    assert "a long story" not in (out / "index.html").read_text()


def test_a_file_that_is_not_ours_is_not_overwritten(store, tmp_path):
    night(store, 0, {"1": "pass"})
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(BadInput, match="not written by firstbad"):
        write_site(store, tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_an_edited_list_of_files_cannot_reach_outside_the_site(store, tmp_path):
    night(store, 0, {"1": "pass"})
    out, mine = tmp_path / "site", tmp_path / "mine.txt"
    out.mkdir()
    mine.write_text("mine")
    (out / "firstbad-files.json").write_text(json.dumps({"files": ["../mine.txt", str(mine)]}))
    write_site(store, out)
    assert mine.exists()


def test_a_file_of_the_site_that_was_edited_is_neither_replaced_nor_withdrawn(tmp_path):
    replace_site(tmp_path, {"index.html": lambda: "ours\n", "logs/a.txt": lambda: "ours"})
    (tmp_path / "index.html").write_bytes(b"ours\r\n")  # as git may check it out
    (tmp_path / "logs/a.txt").write_text("mine")
    replace_site(tmp_path, {"index.html": lambda: "newer"})
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(BadInput, match="edited since"):
        replace_site(tmp_path, {"index.html": lambda: "newest"})
    assert [(tmp_path / name).read_text() for name in ("index.html", "logs/a.txt")] == ["mine", "mine"]


def test_the_site_of_an_earlier_release_is_replaced_but_its_list_proves_nothing_else(tmp_path):
    listed = ["index.html", "logs/0123456789ab.txt", "notes.txt"]
    (tmp_path / "logs").mkdir()
    for name in listed:
        (tmp_path / name).write_text("old")
    (tmp_path / MANIFEST).write_text(json.dumps({"files": listed}))
    replace_site(tmp_path, {"index.html": lambda: "new"})
    assert names(tmp_path) == {"index.html", "notes.txt", MANIFEST}
    assert (tmp_path / "index.html").read_text() == "new"


@pytest.mark.parametrize(("link", "target"), [("index.html", "new"), (MANIFEST, "new"), ("logs", ".")])
def test_a_site_is_not_written_through_a_link(tmp_path, link, target):
    for name in ("site", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "site" / link).symlink_to(tmp_path / "outside" / target)
    with pytest.raises(BadInput, match=f"{link} was not written by firstbad"):
        replace_site(tmp_path / "site", {"index.html": str, "logs/a.txt": str})
    assert names(tmp_path) == {"site", f"site/{link}", "outside"}


def test_two_reports_into_one_folder_take_turns(tmp_path):
    second = threading.Thread(target=replace_site, args=(tmp_path, {"second.txt": str}))

    def slowly():
        second.start()
        second.join(0.2)
        return ""

    replace_site(tmp_path, {"first.txt": slowly})
    second.join()
    assert names(tmp_path) == {"second.txt", MANIFEST}


def test_a_report_that_fails_leaves_the_earlier_site_whole(tmp_path):
    replace_site(tmp_path, {"index.html": lambda: "old", "logs/a.txt": str})
    with pytest.raises(ZeroDivisionError):
        replace_site(tmp_path, {"index.html": lambda: "new", "feed.xml": lambda: 1 / 0})
    assert names(tmp_path) == {"index.html", "logs", "logs/a.txt", MANIFEST}
    assert (tmp_path / "index.html").read_text() == "old"


def test_the_badge_endpoint_has_only_keys_that_shields_accepts(store, tmp_path):
    night(store, 0, {"1": "pass"})
    endpoint = json.loads(write_site(store, tmp_path / "site").with_name("badge.json").read_text())
    assert endpoint == {"schemaVersion": 1, "label": "nightly", "message": "1 passing", "color": "1a7f4b"}


def test_a_shard_with_no_cells_is_published_as_incomplete(store, tmp_path):
    run(store, [], axes={"lib": ("1",)}, shard=(2, 2))
    page = write_site(store, tmp_path / "site").read_text()
    assert "This run is incomplete" in page
    assert "Nothing was measured" in page


def test_a_repeated_finding_is_listed_once_and_every_finding_has_a_page(store, tmp_path):
    answer = {"axis": "lib", "last_good": "1", "first_bad": "2"}
    kept = [finding(**answer), finding(**answer | {"first_bad": "3"})]
    kept += [
        finding(result=verdict, axis=axis, case="other") for verdict in Verdict for axis in ("lib", None)
    ]
    repeated = finding(**answer, created=days_ago(1))
    for one in [repeated, *kept]:
        store.add_finding(one)
    index = write_site(store, tmp_path / "site")
    assert names(index.parent / "findings") == {f"{one.id}.html" for one in (repeated, *kept)}
    assert [one for one in (repeated, *kept) if f"findings/{one.id}.html" in index.read_text()] == kept
    assert f"findings/{kept[0].id}.html" in (index.parent / f"findings/{repeated.id}.html").read_text()


def test_a_page_outlasts_its_store(store, tmp_path):
    store.add_finding(found := finding())
    write_site(store, tmp_path / "site")
    with Store(tmp_path / "another") as other:
        night(other, 0, {"1": "pass"})
        for _ in range(2):
            write_site(other, tmp_path / "site")
    assert names(tmp_path / "site/findings") == {f"{found.id}.html"}


def test_a_bound_stands_until_its_project_tests_it_again_or_declares_another_range(store):
    def bounds(days, tested, project="app", **declared):
        rows = tuple(Bound(name, declared[name], (Release("1"),)) for name in tested)
        made = finding(
            bounds=rows, project=Declared(project, tuple(declared.items())), created=days_ago(days)
        )
        store.add_finding(made)

    bounds(3, "abcd", a="", b="", c=">=1", d="")
    bounds(2, "a", "other", a="")
    bounds(1, "a", a="", b="", c=">=2")
    listed = [
        (found.project.name, [bound.name for bound in found.bounds]) for found in gather(store).findings
    ]
    assert listed == [("app", ["a"]), ("other", ["a"]), ("app", ["b"])]


@pytest.mark.parametrize(
    "url", ["site.test", "javascript:x", "https://me:pw@site.test/", "https://a.test/?b"]
)
def test_an_address_that_a_feed_cannot_use_is_refused(store, tmp_path, url):
    with pytest.raises(BadInput, match="address like"):
        write_site(store, tmp_path / "site", url=url)


def blamed(*packages, days, **parts):
    error = Signature("exception", "ValueError: the bug")
    culprits = tuple(Culprit(name, "1", "3", "2") for name in packages)
    failures = tuple(ExplainedFailure((), error, Verdict.FOUND, culprits=(culprit,)) for culprit in culprits)
    return finding(culprits=culprits, failures=failures, created=days_ago(days), **parts)


def test_an_unfinished_finding_is_marked_and_gives_way_to_the_one_that_took_it_further(store, tmp_path):
    finished, other = blamed("a", "b", days=2), blamed("c", days=3, unfinished=True)
    stopped_again = blamed("a", "b", days=1, unfinished=True)
    resumed = (
        blamed(days=5, unfinished=True, result=Verdict.INCONCLUSIVE),
        blamed("a", days=4, unfinished=True),
    )
    for stored in (*resumed, other, finished, stopped_again):
        store.add_finding(stored)
    assert [found.id for found in gather(store).findings] == [stopped_again.id, finished.id, other.id]
    pages = write_site(store, tmp_path / "site").parent / "findings"
    whole = [page.stem for page in pages.iterdir() if "This search is unfinished" not in page.read_text()]
    assert whole == [finished.id]


def test_the_strip_numbers_the_probes_and_folds_what_was_not_probed(store):
    stops = strip(add_findings(store))
    assert [(stop.values[0], len(stop.values), stop.kind, stop.probes, stop.role) for stop in stops[:5]] == [
        ("4.50.0", 1, "good", (1,), ""),
        ("4.50.3", 5, "unprobed", (), ""),
        ("4.53.3", 1, "good", (3,), ""),
        ("4.54.0", 1, "good", (6, 7), "last good"),
        ("4.54.1", 1, "bad", (5, 8), "first bad"),
    ]
    assert [stop.values for stop in stops if stop.edge] == [("4.54.1",), ("5.0.0",)]
