"""A store as the first release wrote it, with the report that it gave then. Never regenerate either."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rigs.matrices import run_scripts

FIXTURE = Path(__file__).with_name("format-1")
THEN = json.loads((FIXTURE / "results.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def stored(firstbad):
    shutil.copytree(FIXTURE, firstbad.folder / ".firstbad")


def known_then(now, then):
    """Without the keys that have been added since."""
    if isinstance(then, dict):
        return {key: known_then(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [known_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_opens_whole(firstbad):
    assert known_then(firstbad("report --format json").json, THEN) == THEN
    assert len(THEN["findings"]) == 2
    for finding in THEN["findings"]:
        assert "raise ValueError('the bug')" in firstbad(f"show {finding['id']}").out
        assert firstbad(f"show {finding['id']} --log").out.startswith("héllo\n")
        lock = firstbad.json(f"show {finding['bad_probe']}")["lock"]
        assert [(one["name"], one["version"]) for one in lock["distributions"]] == [("lib", "1.2")]
    assert "lib 1.2" in firstbad("diff", code=1).out


def test_takes_new_results(firstbad, index):
    run_scripts(firstbad, {"a": ""}, code=0)
    assert [one["name"] for one in firstbad("report --format json")["matrices"]] == ["matrix", "nightly"]
