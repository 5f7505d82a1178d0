"""Venvs and images take their wheels from one pool."""

from dataclasses import replace

from orchestrator.catalog import interpreters
from orchestrator.catalog.indexes import configured
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.pool import Pool, item_name, single
from orchestrator.model.machine import Image
from orchestrator.system.watch import Watch


def test_a_wheel_for_an_images_python_is_laid_out_as_a_venv_of_that_python_needs_it(index, tmp_path):
    header = {"lib-1.data/headers/lib.h": ""}
    index.add("lib", "1", tag="cp38-cp38-manylinux2014_x86_64", files=header, scripts={"tool": "lib:main"})
    catalog = Catalog(configured())
    for_venv = single("lib", catalog.releases("lib")[0].files[0], "3.8.10")
    for_image = replace(for_venv, platform="manylinux_2_31_x86_64", image=Image("app:1", "sha256:1"))
    pool = Pool(Cache(), catalog)

    pool.fill(for_image, interpreters.own(), tmp_path, Watch())

    assert pool.missing(for_venv) == {}
    pool.link([item_name(for_venv.distributions[0], for_venv)], tmp_path / "venv")
    for path in (
        "lib/python3.8/site-packages/lib/__init__.py",
        "include/site/python3.8/lib/lib.h",
        "bin/tool",
    ):
        assert (tmp_path / "venv" / path).is_file()
