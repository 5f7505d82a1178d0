import base64
import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from orchestrator.catalog import references, registry
from orchestrator.catalog.registry import Repository
from orchestrator.model.errors import BadInput, Trouble, Unmet
from orchestrator.runner import axes
from tests.rigs.matrices import by_cell, run_scripts
from tests.rigs.registry import Listing

TAGS = ["24.01-py3", "23.10-py3", "24.01-py3-igpu", "23.12-py3", "23.09-py3", "sha256-1f.sig", "24.02-py3"]


@pytest.fixture
def ngc(index, tmp_path, monkeypatch):
    server = Listing()
    server.tags["nvidia/pytorch"] = TAGS
    monkeypatch.setenv("FIRSTBAD_NGC_REGISTRY", server.address)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setattr("orchestrator.catalog.retries.BACKOFF", 0)
    for name in ("NGC_API_KEY", "NGC_CLI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    yield server
    server.close()


def listed():
    return Repository(references.ngc()).tags()


def test_tags_are_listed_across_pages_with_anonymous_tokens_that_expire(ngc):
    ngc.uses = 1
    assert listed() == TAGS


def test_a_busy_registry_is_asked_again_but_not_for_ever(ngc):
    ngc.faults = [429, 503]
    assert listed() == TAGS
    ngc.faults = [503] * 4
    with pytest.raises(Trouble, match="keeps answering 503"):
        listed()


def test_a_private_repository_takes_an_ngc_key_or_a_docker_login(ngc, tmp_path, monkeypatch):
    ngc.login = "$oauthtoken:key"
    with pytest.raises(Trouble, match=f"anonymous users.*docker login {ngc.address}`.*, or set NGC_API_KEY"):
        listed()
    monkeypatch.setenv("NGC_API_KEY", "key")
    assert listed() == TAGS
    assert registry.login("registry.example.com") is None

    ngc.login = "me:word"
    with pytest.raises(Trouble, match="to your login"):
        listed()
    stored = {"auths": {ngc.address: {"auth": base64.b64encode(b"me:word").decode()}}}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert listed() == TAGS


def test_a_manifest_gives_the_layers_for_this_processor(ngc):
    builds = [
        {"digest": "ours", "platform": {"os": "linux", "architecture": one}} for one in ("amd64", "arm64")
    ]
    other = {"digest": "other", "platform": {"os": "unknown", "architecture": "unknown"}}
    ngc.manifests = {
        "24.01-py3": {"manifests": [other, *builds]},
        "24.02-py3": {"manifests": [other]},
        "ours": {"layers": [{"digest": "sha256:aa", "size": 7}]},
    }
    repository = Repository(references.ngc())
    assert repository.manifest("24.01-py3").layers == {"sha256:aa": 7}
    with pytest.raises(Unmet, match="has no build for linux/"):
        repository.manifest("24.02-py3")
    with pytest.raises(Unmet, match="no tag 23.11-py3. The nearest are 23.10-py3 and 23.12-py3"):
        repository.manifest("23.11-py3")


@pytest.mark.parametrize(
    ("repository", "here", "digests", "found"),
    [
        ("app", ["1.0", "1.1", "1.2"], [], ["1.0", "1.1", "1.2"]),
        ("app", ["1.0", "1.1", "1.2"], ["a digest"], ["1.0", "1.1", "1.2"]),
        ("pushed", ["1.0", "1.2"], ["a digest"], ["1.0", "1.1", "1.2"]),
        ("pushed", ["1.0", "1.3"], ["a digest"], ["1.0", "1.3"]),
    ],
)
def test_own_builds_are_searched_in_either_image_store(ngc, monkeypatch, repository, here, digests, found):
    """The engine's answer is a stand-in, as the rig's Docker has no containerd store."""
    ngc.tags["pushed"], name = ["1.0", "1.1", "1.2"], f"{ngc.address}/{repository}"
    images = [{"RepoTags": [f"{name}:{tag}"], "RepoDigests": digests} for tag in here]
    monkeypatch.setattr(
        axes.engine, "connected", lambda: nullcontext(SimpleNamespace(images=lambda _: images))
    )
    ends = [f"{name}:{here[0]}", f"{name}:{here[-1]}"]
    assert axes.images_between(ends)[0] == tuple(f"{name}:{tag}" for tag in found)


def test_the_candidates_are_the_tags_that_are_spelt_like_the_ends(ngc):
    assert axes.images_between(["23.10", "24.1"])[0] == ("23.09", "23.10", "23.12", "24.01", "24.02")
    full = f"{ngc.address}/nvidia/pytorch:"
    assert axes.images_between(["23.10", f"{full}24.01-py3"])[1]["23.10"] == f"{full}23.10-py3"

    wanted = ["12.1.1-devel-ubuntu22.04", "12.9.0-devel-ubuntu22.04", "12.10.0-devel-ubuntu22.04"]
    others = ["12.4.1-devel-ubuntu20.04", "12.4.1-runtime-ubuntu22.04", "12.4-devel-ubuntu22.04", "latest"]
    ngc.tags["cuda"] = sorted(wanted + others)
    images = [f"{ngc.address}/cuda:{tag}" for tag in wanted]
    assert axes.images_between(images[::2])[0] == tuple(images)
    ranged = axes.image_versions(f"{ngc.address}/cuda:*-devel-ubuntu22.04")
    assert list(ranged.values()) == ["12.1.1", "12.4", "12.9.0", "12.10.0"]
    with pytest.raises(BadInput, match=r"cuda:\*-devel-ubuntu22.04"):
        axes.image_versions(f"{ngc.address}/cuda")


@pytest.mark.parametrize(
    ("ends", "said"),
    [
        ("--good 23.11 --bad 24.01", "has no tag 23.11-py3. The nearest are 23.10-py3 and 23.12-py3."),
        ("--good 24.01-py3-igpu --bad 24.02", "differ in more than their numbers"),
        ("--good 2310 --bad 24.01", "'2310' is not an image"),
        ("--good venv --bad 24.01", "Only tags have an order"),
        ("--good {registry}/other:1 --bad 24.01", "different repositories"),
        ("--good {registry}/other:1", "There is no repository called"),
    ],
)
def test_ends_that_make_no_axis_are_bad_input(firstbad, ngc, ends, said):
    firstbad.write("repro.py", "")
    done = firstbad("bisect repro.py --axis image", ends.format(registry=ngc.address), code=2)
    assert said in " ".join(done.err.split())


@pytest.mark.slow
def test_without_an_engine_images_are_skipped_and_venvs_still_run(firstbad, ngc):
    done = run_scripts(firstbad, {"repro": ""}, '[axes]\nimage = ["venv", ">=23.12,<24.02", "latest"]')
    assert by_cell(done) == {"none": "pass", "23.12": "skip", "24.01": "skip", "24.02": "skip"}
    assert "Install or start Docker" in done.out
    checks = {check["subject"]: check for check in firstbad.json("doctor", code=None)["checks"]}
    assert "No Docker engine is running" in checks["Docker"]["found"] and checks["Docker"]["rules_out"]
