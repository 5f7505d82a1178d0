"""Real Apptainer for a user who is not root, with a real registry on loopback and no Docker engine."""

from dataclasses import dataclass

import pytest

from tests.rigs.docker import Registry, serving_registry
from tests.rigs.needs import need, unavailable
from tests.rigs.user import AsUser


@dataclass
class Apptainer:
    user: AsUser
    registry: Registry

    def push(self, name, image):
        return self.registry.push(name, image)

    def make_file(self, name, image):
        """Build a SIF file in the user's working folder."""
        source = f"docker://{self.push('for-a-file:1', image)}"
        fast = "--mksquashfs-args=-noI -noD -noF"
        build = self.user.start("apptainer", "build", "--disable-cache", fast, name, source)
        assert not build.wait(300), build.communicate()
        return self.user.folder / name


@pytest.fixture
def apptainer(user, tmp_path, monkeypatch):
    """A test that also asks for `slurm` must ask for that first, so that the registry is in Slurm's network."""
    need("apptainer", "mksquashfs", "unsquashfs", "docker-registry")
    trial = user.start("unshare", "--user", "true")
    if trial.wait():
        unavailable(f"needs user namespaces: {trial.communicate()[1]}")
    monkeypatch.delenv("FIRSTBAD_ENGINE")
    for name in ("NGC_API_KEY", "NGC_CLI_API_KEY", "DOCKER_CONFIG", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    (folder := tmp_path / "registry").mkdir()
    with serving_registry(folder) as registry:
        monkeypatch.setenv("FIRSTBAD_NGC_REGISTRY", f"http://{registry.address}")
        yield Apptainer(user, registry)
