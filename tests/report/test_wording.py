import json
from datetime import UTC, datetime

import pytest

from orchestrator.model.finding import Culprit, Stretch, Verdict
from orchestrator.model.lock import Move
from orchestrator.questions.core.messages import Message
from orchestrator.report.formats.json_objects import entry_json, finding_json, probe_json
from orchestrator.report.text.findings import dated, facts, headline
from tests.report.stores import MASK, add_findings, entry, finding

BOUNDARY = {"axis": "lib", "culprit": "lib", "last_good": "1", "first_bad": "3"}
DRAGGED = (Move("dep", "7", "8"), Move("lib", "1", "3"))


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (BOUNDARY, "lib 3 is the first bad version."),
        (
            BOUNDARY | {"result": Verdict.RANGE},
            "The first bad version of lib is after 1 and no later than 3.",
        ),
        (
            BOUNDARY | {"culprit": "dep", "moved": DRAGGED},
            "The failure appears with lib 3, but the culprit is dep (7 -> 8), which moved with it.",
        ),
        (
            BOUNDARY | {"culprit": None},
            "The failure appears with lib 3; which package is responsible is not known.",
        ),
        (BOUNDARY | {"axis": "python", "culprit": None}, "Python 3 is the first bad version."),
        (
            {"axis": "lib", "culprit": "lib", "last_bad": "1", "first_fixed": "2"},
            "lib 2 is the first fixed version.",
        ),
        (BOUNDARY | {"last_good": None}, "The first bad version of lib is no later than 3."),
        ({"culprits": (Culprit("a", "1", "3", "2"),)}, "The culprit is a 2."),
        (
            {"culprits": (Culprit("a", "1", "3"), Culprit("b", "1", None))},
            "The culprits are a (1 -> 3) and the absence of b.",
        ),
        (
            {"axis": "lib", "result": Verdict.NOT_REPRODUCED, "reason": "Both ends pass."},
            "The failure was not reproduced along lib. Both ends pass.",
        ),
        ({"axis": "lib", "result": Verdict.NO_GOOD_VERSION}, "No good version was found along lib."),
        (
            {"result": Verdict.INCONCLUSIVE, "reason": "it is flaky"},
            "The search was inconclusive: it is flaky.",
        ),
    ],
)
def test_the_headline_claims_what_was_shown_and_no_more(parts, expected):
    assert headline(finding(**parts)) == expected


def test_the_facts_of_a_whole_bisection(store):
    assert facts(add_findings(store)) == [
        ("last good", "4.54.0"),
        ("first bad", f"4.54.1   {MASK}"),
        ("last bad", "4.57.6"),
        ("fixed in", "5.0.0"),
        ("held fixed", "Python 3.11, torch 2.9.0. Nothing else differs between the two."),
        ("way out", "transformers<4.54.1  or  transformers>=5.0.0   (both ran and passed)"),
        ("changed", "GPT2Model.forward in models/gpt2/modeling_gpt2.py, on the failing stack"),
    ]


def test_the_facts_say_what_is_uncertain():
    unsure = finding(
        **BOUNDARY,
        result=Verdict.RANGE,
        untested=("2",),
        yanked=("2",),
        confidence=0.99999,
        stretches=(Stretch("2", "2", "no wheel"),),
        windows=(Stretch("3", "5", "boom", "1", "6"),),
        moved=DRAGGED,
        held={"torch": "2.9"},
        good_probe="a",
        bad_probe="b",
    )
    assert facts(unsure) == [
        ("last good", "1"),
        ("bad", "3"),
        ("confidence", "99.9% (from repeated runs)"),
        ("untested", "2 (yanked)"),
        ("stepped round", "2 (yanked)   no wheel"),
        ("window", "3 to 5   boom   (passes on 1 and 6)"),
        ("held fixed", "torch 2.9"),
        ("also moved", "dep 7 -> 8"),
    ]


def test_a_published_finding_has_dates_for_our_todays_and_keeps_the_users():
    ours = [message.value for message in Message if "today" in message.value.lower()]
    notes = ("KeyError: 'today' in date.today()", *ours)
    found = dated(
        finding(sides=("30 days ago", "today"), notes=notes, created=datetime(2025, 3, 31, tzinfo=UTC))
    )
    assert found.sides == ("2025-03-01", "2025-03-31")
    assert [note for note in found.notes if "today" in note.lower()] == [notes[0]] != list(notes)


def test_a_long_list_of_moves_is_cut_and_counted():
    moved = tuple(Move(f"p{n}", "1", "2") for n in range(11))
    assert dict(facts(finding(**BOUNDARY, moved=moved)))["also moved"].endswith("p7 1 -> 2 and 3 more")


def test_findings_and_cells_are_plain_json_with_the_promised_keys(store):
    found = json.loads(json.dumps(finding_json(add_findings(store))))
    promised = {"result": "found", "axis": "transformers", "last_good": "4.54.0", "first_bad": "4.54.1"}
    promised |= {"untested": [], "signature": MASK, "culprit": "transformers", "commit": None, "culprits": []}
    assert promised.items() <= found.items()

    failed = entry(store, {"lib": "1"}, "boom")
    assert probe_json(failed.probe) == {
        "id": failed.probe.id,
        "case": "demo",
        "cell": {"lib": "1"},
        "outcome": "fail",
        "signature": "boom",
        "reused": False,
        "seconds": 7.25,
        "reason": None,
        "host": "box1",
    }
    assert entry_json(entry(store, {"lib": "2"}, None))["outcome"] is None
