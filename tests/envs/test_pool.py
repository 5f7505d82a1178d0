"""Venvs and images take their wheels from one pool."""

from dataclasses import replace

import pytest

from benchmarks.wheels import differences
from orchestrator.catalog import interpreters
from orchestrator.catalog.indexes import configured
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.pool import Pool, item_name, single
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Image
from orchestrator.system import uv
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


def test_a_wheel_that_suits_two_pythons_is_downloaded_once_unless_it_was_edited(index, tmp_path):
    index.add("lib", "1", "OWN = 1", size=10**8, files={"lib/empty/": ""}, scripts={"tool": "lib:main"})
    catalog, python = Catalog(configured()), interpreters.own()
    pool = Pool(Cache(), catalog)

    def install(version):
        lock = single("lib", catalog.releases("lib")[0].files[0], version)
        lock = replace(lock, platform="manylinux_2_31_x86_64", image=Image("app:1", "sha256:1"))
        pool.fill(lock, python, tmp_path, Watch())
        pool.link([item_name(lock.distributions[0], lock)], venv := tmp_path / version)
        folder = venv / f"lib/python{version}/site-packages/lib"
        assert (folder / "empty").is_dir() and (venv / "bin/tool").is_file()
        assert (folder / "__init__.py").read_text() == "OWN = 1"
        return folder / "__init__.py"

    source = install("3.9")
    assert source.samefile(install("3.10")) and len(index.downloads) == 1
    source.write_text("edited")
    pool = Pool(Cache(), catalog)
    install("3.12")
    assert len(index.downloads) == 2


@pytest.mark.parametrize("empty", ["odd.libs/", "nobodys/"])
def test_odd_wheels_are_installed_as_uv_installs_them(index, tmp_path, empty):
    odd = {
        empty: "",
        "odd/deep/er/": "",
        "odd-1.data/scripts/tool": "#!python\n",
        "odd-1.dist-info/RECORD.jws": "",
    }
    index.add("odd", "1", files=odd, scripts={"tool": "odd:main"})
    index.add("plain", "1")

    found = {dist.name: paths for dist, paths in differences(["odd", "plain"], "highest", tmp_path)}

    assert found == {"odd": [], "plain": []}


def test_a_file_without_a_hash_is_installed_without_a_warning_or_its_address(index, tmp_path, monkeypatch):
    index.token, printed, run = "s3cret", [], uv.run
    monkeypatch.setattr(uv, "run", lambda *words, **options: printed.append(run(*words, **options)))
    for name in ("one", "two", "hashed", "built"):
        index.add(name, "1", source=name == "built")
    catalog, python = Catalog(configured()), interpreters.own()
    dists = [
        catalog.releases(name)[0].files[0].as_distribution(name, "1")
        for name in ("hashed", "one", "two", "built")
    ]
    lock = Lock(python.version, "", (dists[0], *(replace(dist, hash="") for dist in dists[1:])))
    pool = Pool(Cache(), catalog)

    pool.fill(lock, python, tmp_path, Watch())

    assert pool.missing(lock) == {}
    assert "hash" not in "".join(printed).replace("hashed", "").replace(str(tmp_path), "")
    assert not list(pool.cache.folder.glob("wheels/**/direct_url.json"))
