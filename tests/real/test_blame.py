"""Real regressions, blamed from freezes and from dates."""

from pathlib import Path

import pytest

from orchestrator.store.store import Store

pytestmark = pytest.mark.real
INPUTS = Path(__file__).parent / "blame"


def freezes(name):
    return ["--good", INPUTS / f"{name}-good.txt", "--bad", INPUTS / f"{name}-bad.txt"]


def first_bad(done):
    return {culprit["name"]: culprit["first_bad"] for culprit in done["culprits"]}


def environments(done):
    with Store(create=False) as store:
        return len({store.probe(probe["id"]).key for probe in done["probes"]})


@pytest.mark.parametrize("sides", [freezes("flask"), "--with flask==2.2.2 --good 2023-01-01"])
def test_one_dependency_among_many_differences(firstbad, sides):
    done = firstbad.json("blame", INPUTS / "flask_app.py", sides)
    assert (first_bad(done), done["constraints"]) == ({"werkzeug": "3.0.0"}, ["werkzeug==2.3.8"])
    assert environments(done) <= 12


def test_two_packages_that_only_fail_together(firstbad):
    done = firstbad.json("blame", INPUTS / "fastapi_client.py", freezes("fastapi"))
    assert first_bad(done) == {"httpx": "0.28.0", "starlette": "0.21.0"}
    assert (done["companions"], done["constraints"]) == (["fastapi", "typing-extensions"], ["httpx==0.27.2"])
    assert [change["function"] for change in done["changes"]] == ["TestClient.__init__"]
    assert environments(done) <= 40


def test_a_package_that_pins_its_core(firstbad):
    options = "--with pydantic --good 2023-05-01 --bad 2024-12-01"
    done = firstbad.json("blame", INPUTS / "pydantic_optional.py", options)
    assert first_bad(done) == {"pydantic": "2.0"} and "pydantic-core" in done["companions"]


def test_three_packages_that_each_break_a_test_beside_one_that_never_passed(firstbad):
    firstbad.write(
        "test_site.py",
        """
        def test_escape():
            from jinja2 import escape

        def test_quote():
            from werkzeug.urls import url_quote

        def test_json():
            from itsdangerous import json

        def test_sum():
            assert 0.1 + 0.2 == 0.3
        """,
    )
    needs = "--with jinja2 --with werkzeug --with itsdangerous --with pytest"
    done = firstbad.json(f"blame --good 2022-01-15 --bad 2026-12-20 --python 3.10 {needs} -- pytest")
    assert first_bad(done) == {"jinja2": "3.1.0", "werkzeug": "3.0.0", "itsdangerous": "2.1.0"}
    assert done["already_failing"] == ["test_site.py::test_sum"]
