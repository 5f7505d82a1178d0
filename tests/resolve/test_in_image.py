"""Resolving for an image needs neither the image nor its Python."""

import pytest

from orchestrator.catalog import indexes
from orchestrator.catalog.release import platform_tags
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Uninstallable
from orchestrator.model.machine import Image, Interpreter, Target
from orchestrator.model.recipe import Recipe
from orchestrator.resolve.resolver import Resolver
from orchestrator.spec.dates import read_date
from orchestrator.system.watch import Watch

TORCH = "2.2.0a0+81ea7a4"
CONTENTS = {
    "torch": TORCH,
    "pytorch-triton": "2.2.0+e28a256",
    "numpy": "1.24",
    "scipy": "1.10",
    "apex": "0.1",
}
NEEDS = {"scipy": ("numpy<1.25", "gone>=1", "plot; extra == 'all'")}
PYTHON = Interpreter("/usr/bin/python", "3.15.1", "a build that this machine lacks")
TARGET = Target(PYTHON, platform_tags("x86_64", "2.35"), Image("image", "sha256:1", CONTENTS), NEEDS)


@pytest.fixture
def resolve(index, tmp_path):
    for name, version in [("torch", "2.2.0"), ("triton", "2.2.0"), ("plot", "1"), ("scipy", "1.13")]:
        index.add(name, version)
    index.add("scipy", "1.10", requires=["plot"])
    index.add("numpy", "1.26", tag="cp315-cp315-manylinux_2_28_x86_64")
    index.add("numpy", "1.27", tag="cp315-cp315-manylinux_2_39_x86_64")
    index.add("lib", "1", requires=["torch>=1.10", "scipy", "apex", "triton"])
    index.add("lib", "2", requires=["torch>=2.2"])

    def added(*requirements, **more):
        resolver = Resolver(Catalog(indexes.configured((), None)), tmp_path / "cache")
        lock = resolver.resolve(Recipe(requirements, **more), TARGET, Watch())
        assert lock.versions["torch"] == TORCH
        return {dist.name: dist.version for dist in lock.distributions}

    return added


@pytest.mark.slow
def test_what_the_image_has_is_kept_wherever_it_will_do(resolve):
    assert resolve("lib") == {"lib": "1"}
    assert resolve("lib", as_of=read_date("2021-01-01")) == {"lib": "1"}
    assert resolve("scipy[all]") == {"plot": "1"}
    assert resolve("scipy", "numpy>=1.25") == {"numpy": "1.26", "scipy": "1.13"}


@pytest.mark.slow
def test_a_bound_above_the_images_torch_is_a_conflict_unless_overridden(resolve):
    with pytest.raises(Uninstallable, match=r"torch>=2.2.*own torch 2.2.0a0\+81ea7a4 is never replaced"):
        resolve("lib==2")
    assert resolve("lib==2", "torch==2.2.0", override=True) == {"lib": "2"}


def test_a_cell_is_never_labelled_with_what_the_image_does_not_have(resolve):
    with pytest.raises(Uninstallable, match="For torch 2.2.0, use a venv"):
        resolve("torch==2.2.0", pins={"torch": "2.2.0"}, override=True)
    with pytest.raises(Uninstallable, match="cu126 build cannot be used"):
        resolve("torch", cuda="cu126")
    with pytest.raises(Uninstallable, match="apex is set to none, but the image has it"):
        resolve(absent=("apex",))
