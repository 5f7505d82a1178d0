"""A real Docker engine and a real registry on loopback, both the tests' own.

Ask for the fixture `containers`:

    containers.push("nvidia/pytorch:24.01-py3", docker_images.ngc("24.01", "2.2.0a0+81ea7a4"))
    firstbad("bisect repro.py --package lib --image 24.01")
"""

import hashlib
import json
import os
import platform
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest
import requests

from tests.rigs.command import until
from tests.rigs.needs import need, unavailable

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


class Registry:
    def __init__(self, address, log):
        self.address = address
        self._log = log
        self._web = requests.Session()
        self._web.trust_env = False

    def is_up(self):
        with suppress(requests.ConnectionError):
            return self._web.get(f"http://{self.address}/v2/").ok

    def push(self, name, image):
        """Publish an image as `repository:tag`, past the engine, so that pulls are real. Gives its reference."""
        repository, tag = name.split(":")
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {
                "Env": [f"{name}={value}" for name, value in image.variables.items()],
                "Entrypoint": list(image.entrypoint) or None,
            },
            "rootfs": {"type": "layers", "diff_ids": [layer.unpacked_digest for layer in image.layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._blob(repository, json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [
                self._blob(repository, one.packed, "image.rootfs.diff.tar.gzip") for one in image.layers
            ],
        }
        url = f"http://{self.address}/v2/{repository}/manifests/{tag}"
        self._web.put(url, json.dumps(manifest), headers={"Content-Type": MANIFEST}).raise_for_status()
        return f"{self.address}/{name}"

    def downloads(self, prefix=""):
        """How many layers and configurations it has served, of the repositories that start so."""
        lines = self._log.read_text().splitlines()
        return sum(f'"GET /v2/{prefix}' in line and "/blobs/" in line for line in lines)

    def _blob(self, repository, data, kind):
        digest, root = f"sha256:{hashlib.sha256(data).hexdigest()}", f"http://{self.address}/v2/{repository}"
        if not self._web.head(f"{root}/blobs/{digest}").ok:
            upload = self._web.post(f"{root}/blobs/uploads/").headers["Location"]
            self._web.put(upload, data, params={"digest": digest}).raise_for_status()
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}


@dataclass
class Engine:
    address: str
    """For DOCKER_HOST."""
    api: docker.APIClient


@dataclass
class Containers:
    engine: Engine
    registry: Registry
    prefix: str
    """Keeps one test's repositories apart from another's."""

    def push(self, name, image):
        return self.registry.push(f"{self.prefix}/{name}", image)

    @property
    def left(self):
        """Every container that the engine has, running or not."""
        return self.engine.api.containers(all=True)


@pytest.fixture(scope="session")
def engine():
    need("dockerd", "docker-init", root=True)
    # Not under pytest's folder, as the path of a socket has a short limit.
    folder = Path(tempfile.mkdtemp(prefix="fb-docker-", dir="/tmp"))
    address = f"unix://{folder}/docker.sock"
    (folder / "daemon.json").write_text("{}")
    options = {"config-file": "daemon.json", "pidfile": "pid", "data-root": "data", "exec-root": "exec"}
    command = ["dockerd", f"--host={address}", *(f"--{key}={folder / name}" for key, name in options.items())]
    command += ["--cgroup-parent=firstbad-tests", "--bridge=none", "--iptables=false"]
    command += ["--ip-forward=false", "--ip-masq=false"]
    if " 20." in subprocess.check_output(["dockerd", "--version"], env=_variables(), text=True):
        (folder / "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key.json"}))

    def connect():
        with suppress(docker.errors.DockerException):
            return docker.APIClient(address, version="auto")

    try:
        with _serving(command, folder / "log") as process:
            api = until(lambda: process.poll() is not None or connect())
            if api is True:
                unavailable(f"dockerd cannot run here: {(folder / 'log').read_text()[-300:]}")
            yield Engine(address, api)
            api.close()
    finally:
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in sorted((one for one in mounts if one.startswith(f"{folder}/")), reverse=True):
            subprocess.run(["umount", mount], check=False)
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    need("docker-registry")
    with serving_registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@contextmanager
def serving_registry(folder):
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{trial.getsockname()[1]}"
    settings = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    with _serving(["docker-registry", "serve", folder / "config.yml"], folder / "log"):
        server = Registry(address, folder / "log")
        until(server.is_up)
        yield server
    shutil.rmtree(folder / "data", ignore_errors=True)


@pytest.fixture
def containers(firstbad, engine, registry, tmp_path, monkeypatch):
    """Points firstbad at the engine, and its short tags at this test's part of the registry."""
    prefix = hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]
    monkeypatch.setenv("DOCKER_HOST", engine.address)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("FIRSTBAD_NGC_REGISTRY", f"{registry.address}/{prefix}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    for name in ("NGC_API_KEY", "NGC_CLI_API_KEY", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    rig = Containers(engine, registry, prefix)
    yield rig
    for container in rig.left:
        engine.api.remove_container(container, force=True)


@contextmanager
def _serving(command, log):
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=_variables(),
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _variables():
    return {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
