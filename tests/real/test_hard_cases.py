"""Public reports in which the obvious answer is the wrong one."""

import io
import tarfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from orchestrator.catalog.indexes import configured
from orchestrator.catalog.releases import Catalog

pytestmark = pytest.mark.real
SCRIPTS = Path(__file__).parent / "scripts"


def first_bad(done):
    return {culprit["name"]: culprit["first_bad"] for culprit in done["culprits"]}


def test_a_build_tool_that_is_in_neither_environment(firstbad):
    options = "--with pyyaml==5.4.1 --python 3.11 --good 2023-07-01"
    done = firstbad.json("blame", SCRIPTS / "pyyaml_build.py", options)
    assert (first_bad(done), done["culprits"][0]["builds"]) == ({"cython": "3.0.0"}, "pyyaml")


def test_a_message_that_loses_a_word(firstbad):
    options = "-p protobuf --good 3.19.0 --with sentencepiece==0.1.96 --python 3.10"
    done = firstbad.json("bisect", SCRIPTS / "protobuf_reworded.py", options)
    assert (done["result"], done["last_good"], done["first_bad"]) == ("found", "3.20.3", "4.21.0")


def test_a_way_out_between_two_failing_windows(firstbad):
    options = "-p scikit-learn --good 1.5.0 --bad 1.9.1 --python 3.11 --no-fix"
    done = firstbad.json("bisect", SCRIPTS / "sklearn_two_windows.py", options)
    failed = [step["value"] for step in done["steps"] if step["mark"] != "good"]
    allowed = Requirement(done["constraint"]).specifier
    assert done["first_bad"] == "1.8.0" and "1.7.2" in allowed and not list(allowed.filter(failed))


def test_an_innocent_package_leads_to_its_dependency(firstbad):
    options = "-p tensorboard --good 2.18.0 --bad 2.20.0 --python 3.11"
    done = firstbad.json("bisect", SCRIPTS / "tensorboard_pkg_resources.py", options, code=3)
    assert (done["result"], first_bad(done)) == ("no-good-version", {"setuptools": "82.0.0"})


def test_a_package_is_not_blamed_for_one_that_cannot_be_parted_from_it(firstbad):
    options = "-p transformers --good 4.39.2 --bad 4.40.1 --python 3.11 --no-fix"
    done = firstbad.json("bisect", SCRIPTS / "tokenizers_metaspace.py", options)
    assert (done["first_bad"], done["culprit"]) == ("4.40.0", None)


def test_the_suite_of_flask_has_one_failure_behind_another(firstbad, monkeypatch):
    catalog = Catalog(configured())
    release = next(one for one in catalog.releases("flask") if str(one.version) == "3.1.1")
    source = catalog.pages.download(next(file.url for file in release.files if not file.is_wheel))
    with tarfile.open(fileobj=io.BytesIO(source)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(firstbad.folder)
    monkeypatch.chdir(firstbad.folder / "flask-3.1.1")
    needs = "--with . --with pytest --with asgiref --with python-dotenv"
    done = firstbad.json(f"blame --good 2025-05-14 --bad 2026-12-20 --python 3.11 {needs} -- pytest")
    assert first_bad(done) == {"pytest": "9.1.0", "werkzeug": "3.1.8"}
    assert done["constraints"] == ["pytest==9.0.3", "werkzeug==3.1.6"]
