"""What one probe writes in the user's data or in HF_HOME never reaches another."""

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.probe import private_data
from tests.rigs.probing import probe


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus" / "part").mkdir(parents=True)
    (tmp_path / "corpus" / "part" / "rows.txt").write_text("rows")
    return tmp_path / "corpus"


def with_data(corpus, command):
    return probe(corpus.parent, command, {}, data={"corpus": str(corpus)})


def test_a_cache_and_an_edit_stay_with_their_probe(corpus):
    command = "test ! -e corpus/part/cache && test $(cat corpus/part/rows.txt) = rows"
    command += " && touch corpus/part/cache && echo more >> corpus/part/rows.txt"
    for result in (with_data(corpus, command), with_data(corpus, command)):
        assert result.outcome is Outcome.PASS and "is discarded after each probe" in result.warnings[0]
    assert [path.read_text() for path in (corpus / "part").iterdir()] == ["rows"]


@pytest.mark.parametrize(
    ("limit", "command", "changed"),
    [
        ("COPIED", "echo more >> corpus/part/rows.txt", "rows.txt"),
        ("MOST_ENTRIES", "touch corpus/a.cache", "a.cache"),
        (None, "touch {}/cache", "cache"),
    ],
)
def test_a_write_that_reaches_the_original_voids_the_rest_of_the_job(
    corpus, monkeypatch, limit, command, changed
):
    if limit:
        monkeypatch.setattr(private_data, limit, 2)
    assert with_data(corpus, "cat corpus/part/rows.txt").outcome is Outcome.PASS
    for result in (with_data(corpus, command.format(corpus)), with_data(corpus, "true")):
        assert result.outcome is Outcome.ERROR and f"{changed} has changed during the job" in result.reason


@pytest.mark.parametrize("offline", [False, True])
def test_only_downloads_are_shared_in_hf_home(tmp_path, monkeypatch, offline):
    home = tmp_path / "hf"
    for name in ("token", "datasets/prepared", "own/model"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setenv("HF_HUB_OFFLINE", str(int(offline)))
    command = "cd $HF_HOME && ls token own/model datasets/prepared 2> /dev/null; mkdir -p datasets"
    result = probe(tmp_path, f"{command} && touch hub/model datasets/cache own/cache cache", {})
    assert set(result.log.split()) == {"token", "own/model", *["datasets/prepared"] * offline}
    assert (home / "hub/model").exists() and not list(home.rglob("cache"))
