"""Write an Atom feed, with an entry for each run in which something broke or was fixed."""

from datetime import datetime
from uuid import NAMESPACE_URL, uuid5
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.model.phrases import counted
from orchestrator.report.news import NewsItem, news
from orchestrator.report.publication import Publication, Table, finding_page
from orchestrator.report.text.findings import headline

_FOLLOWED = ("newly_failing", "newly_fixed")


def atom(publication: Publication) -> str:
    """Return the feed. Its links are relative, so it belongs beside the site's `index.html`."""
    names = ", ".join(table.run.matrix for table in publication.tables) or "firstbad"
    runs = [run for table in publication.tables for run in (table, *table.eventful) if run.has_news]
    times = [table.run.started for table in runs or publication.tables]
    feed = Element("feed", xmlns="http://www.w3.org/2005/Atom")
    _describe(feed, f"{names}: what broke and what was fixed", names, max(times, default=publication.created))
    SubElement(SubElement(feed, "author"), "name").text = "firstbad"
    for table in sorted(runs, key=lambda table: table.run.started, reverse=True):
        entry = SubElement(feed, "entry")
        _describe(entry, _title(table), f"{table.run.matrix}/{table.run.id}", table.run.started)
        items = Element("ul")
        items.extend([_item(item) for item in news(table, publication) if item.kind in _FOLLOWED])
        SubElement(entry, "content", type="html").text = tostring(items, encoding="unicode", method="html")
    indent(feed)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(feed, encoding="unicode")}\n'


def _describe(element: Element, title: str, name: str, updated: datetime) -> None:
    """Add what both a feed and an entry must have. The id stays the same, so a reader shows an entry once."""
    SubElement(element, "title").text = title
    SubElement(element, "id").text = uuid5(NAMESPACE_URL, f"firstbad:{name}").urn
    SubElement(element, "updated").text = updated.isoformat(timespec="seconds")
    SubElement(element, "link", rel="alternate", type="text/html", href="index.html")


def _title(table: Table) -> str:
    changes = {"broke": table.comparison.newly_failing, "fixed": table.comparison.newly_fixed}
    counts = [f"{counted(len(shifts), 'cell')} {verb}" for verb, shifts in changes.items() if shifts]
    return f"{table.run.matrix}: {', '.join(counts)}"


def _item(item: NewsItem) -> Element:
    line = Element("li")
    SubElement(line, "p").text = f"{item.case} {item.sentence}"
    if item.failure:
        SubElement(line, "pre").text = item.failure.text
    if item.finding:
        link = SubElement(SubElement(line, "p"), "a", href=finding_page(item.finding))
        link.text = headline(item.finding)
    elif item.moved:
        SubElement(line, "p").text = f"Moved: {item.moved}"
    return line
