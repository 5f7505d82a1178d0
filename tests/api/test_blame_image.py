"""An image as one side of a blame, against a real engine and registry."""

import pytest

from tests.rigs import docker_images as images
from tests.rigs.repositories import BAD, GOOD

pytestmark = pytest.mark.rigs


def test_an_image_is_run_itself_and_then_rebuilt_from_the_index(firstbad, lib, containers):
    firstbad.write("good.txt", "lib==1.4")
    released = containers.push("app:released", images.plain([("lib", "1.5", BAD)]))
    done = firstbad.json("blame repro.py --good good.txt --bad", released)
    assert done["probes"][0]["cell"] == {"image": released}
    assert [(one["name"], one["first_bad"]) for one in done["culprits"]] == [("lib", "1.5")]

    built = containers.push("app:built", images.plain([("lib", "1.4a0+1f2e3d", BAD), ("own", "1", GOOD)]))
    done = firstbad.json("blame repro.py --good good.txt --bad", built, code=3)
    assert "our copy of it passes" in done["reason"]
    assert "lib cannot be installed" in done["reason"] and "own cannot be installed" in done["reason"]


def test_a_reporters_code_runs_in_the_image(firstbad, lib, containers):
    outside = firstbad.folder / "outside"
    code = f"import lib, os\nassert not os.path.exists({str(outside)!r})\nlib.work()\n"
    outside.touch()
    firstbad.write("issue.md", f"lib 1.5 gives `ValueError: the bug`, but 1.4 works.\n```\n{code}```\n")
    done = firstbad.json("triage issue.md --yes --image", containers.push("app:bare", images.plain([])))
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]] == [("lib", "1.5")]
    assert "newest_fails" in done["note_codes"]
