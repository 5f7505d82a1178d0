"""Write an Atom feed, with an entry for each run in which something broke or was fixed."""

import re
from datetime import datetime
from urllib.parse import urljoin
from uuid import NAMESPACE_URL, uuid5
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.model.errors import BadInput
from orchestrator.model.phrases import counted
from orchestrator.report.news import NewsItem, new_failures, news
from orchestrator.report.publication import Publication, Table

_FOLLOWED = ("newly_failing", "newly_fixed")


def atom(publication: Publication, url: str = "") -> str:
    """Return the feed. Without the `url` of the site's folder, its links are relative to the feed itself."""
    names = ", ".join(table.run.matrix for table in publication.tables) or "firstbad"
    runs = [run for table in publication.tables for run in (table, *table.eventful) if run.has_news]
    times = [table.run.started for table in runs or publication.tables]
    feed = Element("feed", xmlns="http://www.w3.org/2005/Atom")
    _describe(
        feed, f"{names}: what broke and what was fixed", names, max(times, default=publication.created), url
    )
    if url:
        SubElement(feed, "link", rel="self", type="application/atom+xml", href=urljoin(url, "feed.xml"))
    SubElement(SubElement(feed, "author"), "name").text = "firstbad"
    for table in sorted(runs, key=lambda table: table.run.started, reverse=True):
        entry = SubElement(feed, "entry")
        _describe(entry, _title(table), f"{table.run.matrix}/{table.run.id}", table.run.started, url)
        items = Element("ul")
        items.extend([_item(item, url) for item in news(table, publication) if item.kind in _FOLLOWED])
        SubElement(entry, "content", type="html").text = tostring(items, encoding="unicode", method="html")
    indent(feed)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(feed, encoding="unicode")}\n'


def site_url(given: str | None) -> str:
    """Return the address of the site's folder, to which its files' names can be joined."""
    if not given:
        return ""
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", given) or not given.isprintable():
        raise BadInput("Give the site's address like https://example.org/compat/, with no login or query.")
    return given.removesuffix("/index.html").rstrip("/") + "/"


def _describe(element: Element, title: str, name: str, updated: datetime, url: str) -> None:
    """Add what both a feed and an entry must have. The id stays the same, so a reader shows an entry once."""
    SubElement(element, "title").text = title
    SubElement(element, "id").text = uuid5(NAMESPACE_URL, f"firstbad:{name}").urn
    SubElement(element, "updated").text = updated.isoformat(timespec="seconds")
    SubElement(element, "link", rel="alternate", type="text/html", href=urljoin(url, "index.html"))


def _title(table: Table) -> str:
    fixed = len(table.comparison.newly_fixed)
    counts = new_failures(table) + ([f"{counted(fixed, 'cell')} fixed"] if fixed else [])
    return f"{table.run.matrix}: {', '.join(counts)}"


def _item(item: NewsItem, url: str) -> Element:
    line = Element("li")
    SubElement(line, "p").text = f"{item.case} {item.sentence}"
    if item.failure:
        SubElement(line, "pre").text = item.failure.text
    for link in item.links:
        paragraph = SubElement(line, "p")
        paragraph.text = f"{link.label}: "
        SubElement(paragraph, "a", href=urljoin(url, link.page)).text = link.sentence
    if item.moved and not item.links:
        SubElement(line, "p").text = f"Moved: {item.moved}"
    return line
