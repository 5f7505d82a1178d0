"""A store as each release wrote it, with what that release showed of it. Never regenerate either."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rigs.matrices import run_scripts

FIRST, SECOND = "format-1", "format-1-9d13c18"


def restore(firstbad, name):
    """Put a stored fixture in the working folder, and give what its release showed."""
    folder = shutil.copytree(Path(__file__).with_name(name), firstbad.folder / ".firstbad")
    return json.loads((folder / "results.json").read_text(encoding="utf-8"))


def known_then(now, then):
    """Without the keys that have been added since."""
    if isinstance(then, dict):
        return {key: known_then(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [known_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_the_first_releases_store_opens_whole(firstbad):
    then = restore(firstbad, FIRST)
    assert known_then(firstbad("report --format json").json, then) == then
    assert len(then["findings"]) == 2
    for finding in then["findings"]:
        assert "raise ValueError('the bug')" in firstbad(f"show {finding['id']}").out
        assert firstbad(f"show {finding['id']} --log").out.startswith("héllo\n")
        lock = firstbad.json(f"show {finding['bad_probe']}")["lock"]
        assert [(dist["name"], dist["version"]) for dist in lock["distributions"]] == [("lib", "1.2")]
    assert "lib 1.2" in firstbad("diff", code=1).out


def test_a_store_with_a_suite_a_comparison_a_map_an_upgrade_and_bounds_opens_whole(firstbad):
    then = restore(firstbad, SECOND)
    assert known_then(firstbad("report --format json").json, then["report"]) == then["report"]
    assert len(then["findings"]) == 6
    firstbad("report --out site")
    for name, finding in then["findings"].items():
        assert known_then(firstbad.json("show", name).json, finding) == finding
        assert finding["headline"] in " ".join(firstbad("show", name).out.split())
    assert len(list(firstbad.folder.glob("site/findings/*.html"))) >= 5


@pytest.mark.parametrize(("name", "matrix"), [(FIRST, "nightly"), (SECOND, "m")])
def test_it_takes_new_results(firstbad, index, name, matrix):
    restore(firstbad, name)
    run_scripts(firstbad, {"a": ""}, code=0)
    assert {shown["name"] for shown in firstbad("report --format json")["matrices"]} == {"matrix", matrix}
