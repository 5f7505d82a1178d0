"""Write JUnit XML, with a suite for each case and a test for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.model.cell import describe
from orchestrator.model.outcome import Outcome
from orchestrator.model.run import Entry
from orchestrator.report.cell_styles import State, state
from orchestrator.report.publication import Publication


def junit(publication: Publication) -> str:
    root = Element("testsuites", name="firstbad")
    for table in publication.tables:
        for case, entries in table.cases.items():
            name = f"{table.run.matrix}.{case}"
            started = table.run.started.isoformat(timespec="seconds")
            suite = SubElement(root, "testsuite", name=name, timestamp=started)
            if table.run.commit:
                SubElement(SubElement(suite, "properties"), "property", name="commit", value=table.run.commit)
            suite.extend([_test(name, entry) for entry in entries])
            _count(suite)
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test(suite: str, entry: Entry) -> Element:
    probe = entry.probe
    seconds = f"{probe.seconds if probe else 0:.3f}"
    test = Element("testcase", classname=suite, name=describe(entry.cell) or entry.case, time=seconds)
    if probe is None:
        SubElement(test, "skipped", message=State.NOT_RUN.label)
    elif entry.stale:
        SubElement(test, "skipped", message=f"stale, as its shard is missing; earlier: {state(entry).label}")
    elif probe.outcome is Outcome.FAIL and not entry.known:
        failure = SubElement(test, "failure", message=probe.summary)
        if signature := probe.signature:
            failure.set("type", signature.kind)
            failure.text = "\n".join(
                [signature.printed or signature.text, *signature.quoted(signature.tests)]
            )
    elif probe.outcome is Outcome.ERROR:
        SubElement(test, "error", message=probe.summary)
    elif probe.outcome is not Outcome.PASS:
        SubElement(test, "skipped", message=f"{state(entry).label}: {probe.summary}")
    return test


def _count(parent: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        parent.set(attribute, str(len(parent.findall(f".//{tag}"))))
    parent.set("time", f"{sum(float(test.attrib['time']) for test in parent.iter('testcase')):.3f}")
