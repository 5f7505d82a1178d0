import os
import socket
from pathlib import Path

import pytest

from orchestrator.envs.cache import Cache
from orchestrator.envs.container.docker.engine import Docker
from orchestrator.model.errors import Unmet
from orchestrator.system import engine as docker_engine
from orchestrator.system import folders


def version():
    with docker_engine.connected() as api:
        return api.version()["Version"]


def test_no_engine_says_what_to_do(firstbad):
    with pytest.raises(Unmet, match="No Docker engine is running at unix:.*start Docker"):
        version()


def test_no_permission_says_what_to_do(firstbad, monkeypatch):
    with pytest.raises(Unmet):
        version()  # loads the SDK while we may still read it
    user = os.geteuid()
    with socket.socket(socket.AF_UNIX) as server, folders.scratch(inside=Path("/tmp")) as folder:
        server.bind(str(folder / "sock"))
        (folder / "sock").chmod(0)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/sock")
        os.seteuid(user or 65534)
        try:
            with pytest.raises(Unmet, match="You may not use the Docker engine.*usermod"):
                version()
        finally:
            os.seteuid(user)


def test_an_engine_over_ssh_is_sent_to_the_hosts_file(firstbad, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://127.0.0.1:9")
    with pytest.raises(Unmet, match="--hosts"):
        version()


@pytest.mark.rigs
def test_an_engine_gives_its_version(containers):
    assert Docker(Cache()).describe().version == containers.engine.api.version()["Version"]
