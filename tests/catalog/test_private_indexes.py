"""Indexes that answer 403 for what they lack, that sign their addresses, and that give no dates."""

import shutil
from datetime import UTC, datetime

import pytest

from orchestrator.store.store import Store
from tests.rigs.leaks import every_byte
from tests.rigs.locks import locked, planned
from tests.rigs.matrices import by_cell, run_scripts


@pytest.fixture
def bucket(index, private):
    """`private` has `app`, which needs `dep` from the main index, and it answers 403 for anything else."""
    private.lacking = 403
    private.add("app", "1.0", requires=["dep"])
    index.add("dep", "1.0")
    return private


@pytest.mark.parametrize(
    "sign", ["pip's extra index", "a front page", "torch", "uv's setting", "under --torch-index"]
)
def test_an_index_that_answers_403_for_what_it_lacks_is_passed_over(
    firstbad, index, bucket, monkeypatch, sign
):
    settings = {"index": [bucket.url, index.url]}
    if sign == "pip's extra index":
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", bucket.url)
        settings = {}
    elif sign == "uv's setting":
        table = f'[[index]]\nurl = "{bucket.url}"\nignore-error-codes = [403]'
        monkeypatch.setenv("UV_CONFIG_FILE", str(firstbad.write("uv.toml", table)))
        settings = {}
    elif sign == "under --torch-index":
        settings["torch_index"] = bucket.root
    elif sign == "torch":
        bucket.add("torch", "2.9.0+cpu")
    else:
        bucket.front_pages = True
    assert locked(firstbad, "app", **settings) == {"app": "1.0", "dep": "1.0"}


@pytest.mark.parametrize("refused", ["", "/simple/app/"], ids=["an expired login", "one forbidden package"])
def test_an_index_that_shuts_us_out_never_lets_a_strangers_package_in(firstbad, index, private, refused):
    private.front_pages = True
    private.add("app", "1.0")
    private.fail(refused, 403)
    index.add("app", "9.0")
    firstbad.write("repro.py", "import app")
    done = firstbad(f"bisect repro.py -p app --index {private.url} --index {index.url}", code=4)
    assert "403" in done.err and "ignore-error-codes" in done.err
    assert "403" in locked(firstbad, "app", index=[private.url, index.url])


def test_a_dead_extra_index_is_named_with_the_way_round_it(firstbad, lib, index, private, monkeypatch):
    monkeypatch.setattr("orchestrator.catalog.retries.BACKOFF", 0)
    private.fail("", 503)
    done = firstbad(f"bisect repro.py -p lib --index {private.url} --index {index.url}", code=4)
    assert private.url in done.err and "name the others with --index" in done.err


def stored_bytes(firstbad):
    return every_byte(firstbad.folder / ".firstbad").encode()


@pytest.mark.slow
def test_a_token_in_a_files_address_is_not_stored_and_is_asked_for_again(firstbad, index, tmp_path):
    index.token = "s3cret"
    index.add("lib", "1.0")
    index.add("lib", "1.1", source=True, before_build="raise OSError('no compiler')")
    done = run_scripts(firstbad, {"a": "import lib"}, '[axes]\nlib = "all"', code=0)
    assert by_cell(done) == {"1.0": "pass", "1.1": "uninstallable"}
    assert b"s3cret" not in stored_bytes(firstbad) and "s3cret" not in done.out + done.err

    index.token = "renewed"
    assert "pass" not in {probe["outcome"] for probe in firstbad.json("run matrix.toml").fresh}
    shutil.rmtree(tmp_path / "cache/wheels"), shutil.rmtree(tmp_path / "cache/envs")
    firstbad("shell", done["cells"][0]["probe"], "--", ["python", "-c", "import lib"])


def test_a_token_in_an_axis_value_is_not_stored_and_its_renewal_is_the_same_cell(firstbad, index, private):
    private.add("lib", "1.0")
    address = f"{private.url}/lib/lib-1.0-py3-none-any.whl"
    for private.token in ("s3cret-1", "s3cret-2"):
        spec = f'[axes]\nlib = "{address}?token={private.token}"'
        done = run_scripts(firstbad, {"a": "import lib"}, spec, code=0)
        assert by_cell(done) == {f"{address}?": "pass"} and b"s3cret" not in stored_bytes(firstbad)
    assert done.fresh == []


def test_a_signed_address_that_a_case_prints_is_stored_without_its_token(firstbad):
    script = "raise OSError('cannot get https://files.test/a-1-py3-none-any.whl?token=' + 's3' + 'cret')"
    run_scripts(firstbad, {"a": script})
    assert b"any.whl?" in stored_bytes(firstbad) and b"s3cret" not in stored_bytes(firstbad)


def test_only_the_packages_without_upload_times_escape_the_date(firstbad, index, private):
    private.add("app", "1.0", requires=["dep", "inner", "pinned"], uploaded=None)
    for name in ("inner", "pinned"):
        private.add(name, "1.0", uploaded=None)
    index.add("dep", "1.0")
    index.add("dep", "2.0", uploaded="2025-01-01")
    day = datetime(2024, 1, 1, tzinfo=UTC)
    lock = planned(firstbad, "app", "pinned==1.0", as_of=day, index=[private.url, index.url]).lock
    assert (lock.versions["dep"], lock.undated) == ("1.0", ("app", "inner"))


@pytest.mark.slow
def test_the_answer_and_doctor_say_that_an_index_has_no_upload_times(firstbad, index):
    index.html_only = True
    for name in ("dep", "pip"):
        index.add(name, "2.0")
    index.add("lib", "1.0", requires=["dep"])
    index.add("lib", "1.1", "raise ValueError", requires=["dep"])
    firstbad.write("repro.py", "import lib")
    done = firstbad.json("bisect repro.py -p lib --good 1.0 --bad 1.1 --as-of 2024-06-01 --no-fix")
    assert "dep," in done.note("undated") and "no upload times" in done.err
    with Store() as store:
        assert store.probe(done["probes"][0]["id"]).lock.undated == ("dep",)
    (check,) = [one for one in firstbad.json("doctor")["checks"] if one["subject"] == "index"]
    assert "--as-of" in check["rules_out"]
