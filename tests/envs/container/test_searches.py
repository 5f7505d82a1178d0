"""Bisections and matrices with images, against a real engine and registry."""

import pytest

from tests.rigs import docker_images as images

pytestmark = pytest.mark.rigs
WORKS, BROKEN = "def work(): pass", "def work():\n    raise ValueError('the bug')"
TORCH = "2.2.0a0+81ea7a4"


def test_bisecting_tags_names_the_first_bad_one_and_what_changed_inside(firstbad, index, containers):
    for tag in ("23.09", "23.10", "23.11", "23.12", "24.01"):
        old = tag < "23.12"
        image = images.ngc(
            tag,
            "2.1.0a0+32f93b1" if old else TORCH,
            [("apex", "0.1", ""), ("onnx", "1.14" if old else "1.15", "")],
            cuda="12.2.2.009" if old else "12.3.2.001",
            code=WORKS if old else BROKEN,
        )
        containers.push(f"nvidia/pytorch:{tag}-py3", image)
    containers.push("nvidia/pytorch:23.11-py3-igpu", image)
    firstbad.write("repro.py", "import torch\ntorch.work()\n")
    command = "bisect repro.py --axis image --good 23.10 --bad 24.01"

    preview = firstbad.json(command, "--dry-run")
    assert (preview["to_run"], containers.registry.downloads(containers.prefix)) == (2, 0)
    assert preview["download"] > 10**7

    done = firstbad(command)
    assert "image 23.12 is the first bad image" in done.out
    assert "ValueError: the bug" in done.out and "NVIDIA" not in done.out
    for change in (f"torch 2.1.0a0+32f93b1 -> {TORCH}", "cuda 12.2.2 -> 12.3.2", "onnx 1.14 -> 1.15"):
        assert change in " ".join(done.out.split())
    assert "work in torch/__init__.py" in done.out
    assert not containers.left

    before = containers.registry.downloads(containers.prefix)
    again = firstbad.json(command)
    assert (again["last_good"], again["first_bad"], again["culprit"]) == ("23.11", "23.12", "image")
    assert not again.searched
    assert containers.registry.downloads(containers.prefix) == before


def test_a_package_is_bisected_inside_one_image(firstbad, index, containers):
    containers.push("nvidia/pytorch:24.01-py3", images.ngc("24.01", TORCH, [("lib", "0.9", "old = 1")]))
    index.add("torch", "2.2.0")
    for version in ("1.0", "1.1", "1.2"):
        index.add("lib", version, BROKEN if version >= "1.1" else WORKS, requires=["torch>=1.10"])
    firstbad.write("repro.py", f"import lib, torch\nassert torch.__version__ == {TORCH!r}\nlib.work()\n")

    done = firstbad.json("bisect repro.py --package lib --good 1.0 --bad 1.2 --image 24.01")

    assert (done["result"], done["first_bad"], done["culprit"]) == ("found", "1.1", "lib")
    assert not any(name.startswith("torch") for name in index.downloads)
    failing = next(probe["id"] for probe in done["probes"] if probe["outcome"] == "fail")
    assert "nvidia/pytorch:24.01-py3 (sha256:" in "".join(firstbad("show", failing).out.split("\n"))
    script = "import lib, sys; print(hasattr(lib, 'old')); print('aside', file=sys.stderr); sys.exit(7)"
    entered = firstbad("shell", failing, ["--", "python", "-c", script], code=7)
    assert (entered.out, entered.err) == ("False\n", "aside\n")
    firstbad("shell", done["id"], ["--", "python", "-c", "open('repro.py', 'w').write('import lib, torch')"])
    assert firstbad.json("verify", done["id"])["passed"]


def test_venv_and_container_cells_make_one_grid(firstbad, index, containers):
    for tag in ("23.12", "24.01", "24.02"):
        containers.push(f"nvidia/pytorch:{tag}-py3", images.ngc(tag, TORCH))
    index.add("lib", "1.0", WORKS)
    index.add("lib", "1.1", BROKEN)
    firstbad.write("repro.py", "import lib\nlib.work()\n")
    firstbad.write(
        "grid.toml",
        """
        cases = ["repro.py"]
        [axes]
        lib = ["1.0", "1.1"]
        image = ["venv", { range = ">=23.12,<24.02", last = 1 }, "24.03"]
        """,
    )

    drawn = firstbad("run grid.toml", code=1).out
    cells = firstbad.json("run grid.toml", code=1)["cells"]

    assert {(cell["cell"]["image"], cell["cell"]["lib"]): cell["outcome"] for cell in cells} == {
        **{(image, "1.0"): "pass" for image in ("none", "24.01")},
        **{(image, "1.1"): "fail" for image in ("none", "24.01")},
        **{("24.03", version): "skip" for version in ("1.0", "1.1")},
    }
    assert len({cell["signature"] for cell in cells if cell["outcome"] == "fail"}) == 1
    assert "has no tag 24.03-py3. The nearest is 24.02-py3." in " ".join(drawn.split())
    assert "image → venv 24.01 24.03" in " ".join(drawn.split())


def test_an_image_is_a_side_of_blame_and_a_tag_that_moved_is_run_again(firstbad, index, containers):
    index.add("lib", "1.0", WORKS)
    index.add("lib", "1.1", BROKEN)
    image = containers.push("app:prod", images.plain([("lib", "1.1", BROKEN)]))
    firstbad.write("repro.py", "import lib\nlib.work()\n")
    firstbad.write("good.txt", "lib==1.0\n")

    done = firstbad.json("blame repro.py --good good.txt --bad", image)

    assert [(one["name"], one["bad"]) for one in done["culprits"]] == [("lib", "1.1")]
    containers.push("app:prod", images.plain([("lib", "1.0", WORKS)]))
    assert firstbad.json("blame repro.py --good good.txt --bad", image, code=3)["result"] == "not-reproduced"
