"""Installed as users install it: with pip, into a clean venv outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.command import Done

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]
ROOT = Path(__file__).parent.parent.parent


def output(*command):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_shipped_case_finds_its_release_from_any_folder_and_then_reuses_every_probe(tmp_path, source):
    if source == "wheel":
        output(sys.executable, "-m", "uv", "build", "--quiet", f"--out-dir={tmp_path}/dist", ROOT)
        (wanted,) = tmp_path.glob("dist/*.whl")
    else:
        wanted = f"git+{ROOT.as_uri()}"
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    output(programs / "pip", "install", "--no-compile", wanted)

    command = [programs / "firstbad", "bisect", "--case", "vmap_mask", "--jobs", "1", "--no-fix", "--json"]
    answer, again = (Done(0, output(*command), "") for _ in range(2))

    assert (answer["last_good"], answer["first_bad"], answer["culprit"]) == (
        "4.54.0",
        "4.54.1",
        "transformers",
    )
    assert len({probe["cell"]["transformers"] for probe in answer["probes"]}) == 4
    assert "GPT2Model.forward" in [change["function"] for change in answer["changes"]]
    assert (again["first_bad"], again.searched) == ("4.54.1", [])
    assert "4.54.1" in Path(output(programs / "firstbad", "report").strip()).read_text()
    assert "6 cells" in output(programs / "firstbad", "run", "matrix/quick.toml", "--dry-run")
    (package,) = tmp_path.glob("venv/lib/*/site-packages/orchestrator")
    assert (package / "py.typed").exists() and list(package.glob("shipped/Dockerfiles/*"))
    assert list(package.parent.glob("firstbad-*.dist-info/licenses/LICENSE"))
