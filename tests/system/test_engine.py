import pytest

from orchestrator.model.errors import Unmet
from orchestrator.system import engine as docker_engine


def test_no_engine_says_what_to_do(firstbad):
    with pytest.raises(Unmet, match="No Docker engine is running at unix:.*start Docker"):
        docker_engine.version()


def test_an_engine_over_ssh_is_sent_to_the_hosts_file(firstbad, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://127.0.0.1:9")
    with pytest.raises(Unmet, match="--hosts"):
        docker_engine.version()


@pytest.mark.rigs
def test_an_engine_gives_its_version(containers):
    assert docker_engine.version() == containers.engine.api.version()["Version"]
