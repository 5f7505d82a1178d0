"""The feed and `diff --markdown` let people follow a table without opening it."""

from xml.etree import ElementTree

from markdown_it import MarkdownIt

from orchestrator.model.lock import Move
from orchestrator.report.formats.render import render
from orchestrator.store.store import Store
from tests.report.stores import finding, night, signature

ATOM = {"": "http://www.w3.org/2005/Atom"}
MARKUP = "<img src=x> @someone *a* /home/carol/x.py"


def entries(store):
    feed = ElementTree.fromstring(render(store, "atom"))
    assert all(feed.findtext(name, namespaces=ATOM) for name in ("id", "title", "updated", "author/name"))
    names = ("title", "id", "content")
    return [
        [entry.findtext(name, namespaces=ATOM) for name in names] for entry in feed.findall("entry", ATOM)
    ]


def test_the_feed_has_an_entry_for_each_night_with_news_and_it_keeps_its_id(store):
    night(store, 4, {"1": "boom", "2": "pass"})
    assert entries(store) == []
    night(store, 3, {"1": "boom", "2": MARKUP})
    (broke,) = entries(store)
    night(store, 2, {"1": "boom", "2": MARKUP, "3": MARKUP})
    night(store, 1, {"1": "pass", "2": "pass", "3": "bang"})
    night(store, 0, {"1": "skip", "2": "pass", "3": "bang"})
    newer, older = entries(store)
    assert older == broke and newer[1] != older[1]
    assert [older[0], newer[0]] == [
        "nightly: 1 cell broke",
        "nightly: 1 cell has a new failure, 2 cells fixed",
    ]
    assert "demo now fails with lib 2." in older[2] and "&lt;img src=x&gt; @someone *a* ~/x.py" in older[2]


def test_diff_as_markdown_is_scrubbed_inert_and_has_the_culprit(firstbad):
    answer = {"axis": "lib", "culprit": "lib", "last_good": "1", "first_bad": "2", "ways_out": ("lib<2",)}
    found = finding(signature=signature(MARKUP), matrix="nightly", moved=(Move("lib", "1", "2"),), **answer)
    with Store() as store:
        night(store, 1, {"0": "boom", "1": "pass"})
        night(store, 0, {"0": "pass", "1": "pass", "2": MARKUP}, findings=(found,))
    text = firstbad("diff --markdown", code=1).out
    spans = [span for token in MarkdownIt().parse(text) for span in token.children or ()]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close"}
    assert [span.content for span in spans if span.content and "Run on" not in span.content] == [
        "nightly: 1 cell broke",
        "❌ demo now fails with lib 2.",
        "<img src=x> @someone *a* ~/x.py",
        "Bisected: lib 2 is the first bad version.",
        "Way out: lib<2 (ran and passed)",
        "✅ demo now passes with lib 0.",
    ]
    assert "either --markdown or --json" in firstbad("diff --markdown --json", code=2).err
