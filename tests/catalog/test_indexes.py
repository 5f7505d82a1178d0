"""Listing and installing use the user's own index settings, and the same ones."""

import sys

import pytest

from orchestrator.catalog.indexes import configured
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Trouble
from orchestrator.model.recipe import USUAL
from tests.rigs.index import CUT_OFF
from tests.rigs.matrices import by_cell, run_scripts, shown

AXIS = '[axes]\nlib = "latest"'


def test_settings_come_from_flags_then_uv_then_pip(firstbad, index, tmp_path, monkeypatch):
    for name in ("UV_DEFAULT_INDEX", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    pip = "[global]\nindex-url = http://pip.invalid/simple/\nextra-index-url = http://more.invalid\ncert = /ca.pem"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(firstbad.write("pip.conf", pip)))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    found = configured()
    assert found.urls == ("http://pip.invalid/simple", "http://more.invalid")
    assert (found.merge, found.ca_bundle) == (True, "/ca.pem")
    assert Catalog(found).with_indexes(["http://side.invalid", USUAL]).indexes.pooled == found.urls
    with monkeypatch.context() as patch:
        patch.setenv("PIP_EXTRA_INDEX_URL", "no-such-folder")
        assert configured(["http://given.invalid"]).urls == ("http://given.invalid",)

    firstbad.write(
        "pyproject.toml",
        """
        [tool.uv]
        index = [
            { name = "in-house", url = "http://house.invalid", default = true },
            { name = "cpu", url = "http://only-torch.invalid", explicit = true },
        ]
        """,
    )
    monkeypatch.setenv("UV_INDEX_IN_HOUSE_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_IN_HOUSE_PASSWORD", "p@ss")
    assert configured().urls == ("http://me:p%40ss@house.invalid",)
    assert "p%40ss" not in repr(configured())
    assert configured(["http://given.invalid"]).urls == ("http://given.invalid",)


def test_an_html_index_with_a_login_works_and_the_password_is_stored_nowhere(firstbad, lib, index, tmp_path):
    index.html_only, index.login = True, "me:s3cret/word"
    address = index.url.replace("//", "//me:s3cret%2Fword@")
    done = run_scripts(firstbad, {"a": "import lib"}, AXIS, f"--index {address}", code=0)
    assert by_cell(done) == {"1.7": "pass"}
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]


def test_the_first_index_that_has_a_name_serves_all_its_versions(firstbad, lib, index, private):
    private.add("lib", "0.5", requires=["dep"])
    index.add("dep", "1.0")
    done = run_scripts(firstbad, {"a": "import lib, dep"}, AXIS, f"--index {private.url} --index {index.url}")
    assert by_cell(done) == {"0.5": "pass"}


@pytest.mark.slow
def test_a_conflict_is_uninstallable_with_the_reason_in_a_sentence(firstbad, index):
    index.add("dep", "1.0")
    index.add("lib", "1.0", requires=["dep>=2"])
    index.add("lib", "1.1", tag="cp27-cp27m-win32")
    index.add("lib", "1.2", source=True, before_build="raise OSError('no compiler')")
    index.add("lib", "1.3")
    done = run_scripts(firstbad, {"a": "import lib"}, '[axes]\nlib = "all"', code=0)
    assert list(by_cell(done).values()) == ["uninstallable"] * 3 + ["pass"]
    reasons = by_cell(done, "reason")
    assert "dep>=2" in reasons["1.0"] and "no compiler" in reasons["1.2"]
    assert not any("\n" in (reason or "") for reason in reasons.values())
    assert len(shown(firstbad, done, 3)["lock"]["distributions"][0]["hash"]) == 64


@pytest.mark.parametrize("fault", [403, 429, 503, CUT_OFF])
@pytest.mark.parametrize("where", ["/simple/lib/$", "/simple/dep/$", r"dep.*\.whl$"])
def test_an_index_fault_is_an_error_that_is_never_reused(firstbad, index, monkeypatch, fault, where):
    monkeypatch.setattr("orchestrator.catalog.retries.BACKOFF", 0)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    index.add("dep", "1.0")
    index.add("lib", "1.0", requires=["dep"])
    index.fail(where, fault)
    done = run_scripts(firstbad, {"a": "import dep"}, AXIS, code=4)
    assert {probe["outcome"] for probe in done["probes"]} <= {"error"}
    assert len(index.requests) < 20
    if fault == 403:
        index.mend()
        assert by_cell(firstbad.json("run matrix.toml")) == {"1.0": "pass"}


def test_a_passing_fault_is_retried_and_stored_results_read_with_the_index_down(firstbad, lib, index):
    index.fail("/simple/lib/$", 503, times=1)
    index.fail(r"\.whl$", CUT_OFF, times=1)
    done = run_scripts(firstbad, {"a": "import lib"}, AXIS, code=0)
    index.fail("", 503)
    index.requests.clear()
    for command in ("report", "report --format csv", "diff", f"show {done['probes'][0]['id']}"):
        assert firstbad(command).out
    assert index.requests == []


@pytest.mark.parametrize("fault", [429, 503, CUT_OFF])
def test_a_listing_is_asked_for_four_times_at_most(index, monkeypatch, fault):
    monkeypatch.setattr("orchestrator.catalog.retries.BACKOFF", 0)
    index.add("lib", "1")
    index.fail("/simple/lib/$", fault, times=7)
    with pytest.raises(Trouble, match="Cannot list"):
        Catalog(configured()).releases("lib")
    assert len(index.requests) == 4
    assert [str(one.version) for one in Catalog(configured()).releases("lib")] == ["1"]


def test_an_html_listing_is_parsed_again_only_when_it_changes(index, tmp_path, monkeypatch):
    def listed():
        return Catalog(configured(), tmp_path).releases("lib")

    index.html_only = True
    index.add("lib", "1", yanked=True, python=">=3.9")
    first = listed()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypi_simple", None)
        assert listed() == first
    index.add("lib", "2")
    assert [(str(one.version), one.yanked) for one in listed()] == [("1", True), ("2", False)]
