"""What is layered on an image, and what never is."""

import json
import shutil
import subprocess

import pytest

from orchestrator.envs.container.docker import images as docker_images
from orchestrator.envs.container.docker import leftovers
from orchestrator.system import folders
from tests.rigs import docker_images as images
from tests.rigs import wheels
from tests.rigs.matrices import by_cell, run_scripts, shown

pytestmark = pytest.mark.rigs
TORCH = "2.2.0a0+81ea7a4"


@pytest.fixture
def ngc(containers, index):
    return containers.push("nvidia/pytorch:24.01-py3", images.ngc("24.01", TORCH))


def test_the_images_torch_is_never_replaced(firstbad, index, ngc):
    index.add("torch", "2.2.0", "__version__ = '2.2.0'")
    index.add("lib", "1", requires=["torch>=1.10"])
    index.add("lib", "2", requires=["torch>=2.2"])
    index.add("lib", "3", files={"torch/__init__.py": "__version__ = 'vendored'"})
    script = f"import lib, torch\nassert torch.__version__ == {TORCH!r}"

    done = run_scripts(firstbad, {"repro": script}, '[axes]\nimage = ["24.01"]\nlib = ["1", "2", "3"]')

    assert by_cell(done) == {"24.01 1": "pass", "24.01 2": "uninstallable", "24.01 3": "uninstallable"}
    assert f"own torch {TORCH} is never replaced" in shown(firstbad, done, 1)["reason"]
    assert "Installing lib would change torch/__init__.py" in shown(firstbad, done, 2)["reason"]


@pytest.mark.parametrize("moment", ["before", "during"])
def test_an_image_shares_wheels_with_venvs_but_not_an_edit_to_them(firstbad, index, ngc, monkeypatch, moment):
    def edit():
        (file,) = folders.cache_folder().glob("wheels/lib-*/files/lib/*/site-packages/lib/__init__.py")
        file.write_text("raise SystemExit('edited')")

    def build(*arguments, **options):
        if edits:
            edits.pop()()
        return real(*arguments, **options)

    index.add("dep", "1")
    index.add("lib", "1", requires=["dep"])
    scripts, spec = {"repro": "import dep, lib"}, f'python = "{images.PYTHON}"\nwith = ["lib"]\n[axes]\n'
    run_scripts(firstbad, scripts, spec + 'image = ["venv"]', code=0)
    real, edits = docker_images.build, [edit]
    monkeypatch.setattr(docker_images, "build", build)
    if moment == "before":
        edits.pop()()

    assert by_cell(run_scripts(firstbad, scripts, spec + 'image = ["24.01"]')) == {"24.01": "pass"}
    assert sorted(name.partition("-")[0] for name in index.downloads) == ["dep", "lib", "lib"]


def test_sources_are_built_in_the_image_and_no_credential_stays_in_it(
    firstbad, index, containers, ngc, monkeypatch
):
    index.login = "me:hunter2"
    firstbad.write("../docker/config.json", '{"credsStore": "not-installed"}')
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", "//me:hunter2@"))
    for name in ("setuptools", "wheel", "packaging", "ninja", "helper"):
        index.add(name, "1")
    seen = "import helper, ninja, torch\nopen('src/kernels/__init__.py', 'w').write(f'TORCH = {torch.__version__!r}')"
    index.add("kernels", "1", source=True, before_build=seen)
    index.add("tool", "1", "def main():\n    exec(open('check.py').read())", scripts={"tool": "tool:main"})
    for folder, name in [(".", "mine"), ("../cloned", "cloned")]:
        for path, text in wheels.project(name, "1").items():
            firstbad.write(f"{folder}/{path}", text)
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm one"
    subprocess.run(git, shell=True, cwd="../cloned", check=True)
    firstbad.write(
        "check.py",
        f"""
        import cloned, kernels, mine, os, socket, sys
        assert kernels.TORCH == {TORCH!r} and "-packages" in mine.__file__
        assert sys.argv[1] == os.environ["MASTER_PORT"]
        server = socket.create_server((os.environ["MASTER_ADDR"], int(sys.argv[1])))
        socket.create_connection(server.getsockname())
        """,
    )
    firstbad.write(
        "matrix.toml",
        f"""
        project = "."
        with = ["tool", "helper", "cloned @ git+{(firstbad.folder.parent / "cloned").as_uri()}"]
        [[case]]
        name = "command"
        command = "tool {{port}}"
        [axes]
        image = ["24.01"]
        [build.kernels]
        """,
    )

    done = firstbad.json("run matrix.toml", code=None)

    assert by_cell(done) == {"24.01": "pass"}, shown(firstbad, done)
    api = containers.engine.api
    built = api.images(leftovers.tag(folders.cache_folder()))
    assert built
    for image in built:
        assert "hunter2" not in json.dumps([api.inspect_image(image), api.history(image)])
        assert b"hunter2" not in b"".join(api.get_image(image["Id"]))


def test_a_sweep_leaves_the_images_of_another_hosts_cache_at_the_same_path(
    firstbad, index, containers, monkeypatch
):
    containers.push("nvidia/pytorch:24.01-py3", images.ngc("24.01", TORCH, []))
    index.add("lib", "1.0")
    run_scripts(firstbad, {"repro": "import lib"}, 'with = ["lib"]\n[axes]\nimage = ["24.01"]', code=0)
    api, cache = containers.engine.api, folders.cache_folder()
    shutil.rmtree(cache / "images")
    with monkeypatch.context() as patch:
        patch.setattr("platform.node", lambda: "another-host")
        leftovers.sweep(cache)
    assert api.images(leftovers.tag(cache))
    leftovers.sweep(cache)
    assert not api.images(leftovers.tag(cache))


def test_a_cuda_base_gets_a_python_and_the_cells_torch_within_the_disk_budget(
    firstbad, index, containers, monkeypatch
):
    api = containers.engine.api
    base = containers.push("nvidia/cuda:12.4.1-devel-ubuntu22.04", images.cuda("12.4.1"))
    index.add("torch", "2.4.0+cu124", "ballast = '" + "x" * 3_000_000 + "'", at="cu124")
    index.add("torch", "2.4.0+cpu", at="cpu")
    script = "import subprocess\nsubprocess.run(['python', '-c', 'from torch import ballast'], check=True)"
    spec = f'with = ["torch"]\n[axes]\nimage = ["{base}"]\ncuda = ["cu124"]'
    before = {one["Id"] for one in api.images(all=True)}

    def made():
        return [one for one in api.images(all=True) if one["Id"] not in before]

    done = run_scripts(firstbad, {"repro": script}, spec, code=0)
    assert done["cells"][0]["outcome"] == "pass"
    assert "12.4.1" in firstbad("show", done["cells"][0]["probe"]).out.partition("CUDA toolkit")[2][:20]
    sizes = [one["size"] for one in firstbad.json("cache")["items"] if one["name"].startswith("images/")]
    assert len(sizes) == 2 and max(sizes) > 3_000_000

    ids = {one["Id"] for one in made()}
    assert run_scripts(firstbad, {"repro": script}, spec, "--rerun", code=0).fresh
    assert {one["Id"] for one in made()} == ids

    monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "1kB")
    firstbad("cache trim")
    assert [one["RepoDigests"][0].partition("@")[0] for one in made()] == [base.rpartition(":")[0]]


def test_any_image_with_a_python_works_and_one_without_says_so(firstbad, index, containers):
    server = images.plain(files={"/serve": "#!/bin/sh\necho usage: serve; exit 2\n"}, entrypoint=("/serve",))
    odd = containers.push("server:1", server)
    bare = containers.push("bare:1", images.Image((images.base(),), {"PATH": "/nowhere"}))
    own = f"{containers.registry.address}/{containers.prefix}/never-pushed"
    containers.engine.api.pull(odd)
    made = containers.engine.api.create_container(odd)
    containers.engine.api.commit(made, own, "1")

    spec = f'python = "{images.PYTHON}"\n[axes]\nimage = ["{odd}", "{own}:1", "{bare}"]'
    done = run_scripts(firstbad, {"repro": ""}, spec)

    assert list(by_cell(done).values()) == ["pass", "pass", "skip"]
    assert "has no Python" in shown(firstbad, done, 2)["reason"]
