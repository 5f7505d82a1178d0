"""Installed as users install it: with pip, into a clean venv outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]
ROOT = Path(__file__).parent.parent.parent


def output(*command):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_shipped_case_works_from_any_folder(tmp_path, source):
    if source == "wheel":
        output(sys.executable, "-m", "uv", "build", "--quiet", f"--out-dir={tmp_path}/dist", ROOT)
        (wanted,) = tmp_path.glob("dist/*.whl")
    else:
        wanted = f"git+{ROOT.as_uri()}"
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    output(programs / "pip", "install", "--no-compile", wanted)

    answer = json.loads(output(programs / "firstbad", "bisect", "--case", "vmap_mask", "--no-fix", "--json"))

    assert (answer["last_good"], answer["first_bad"]) == ("4.54.0", "4.54.1")
    assert "4.54.1" in Path(output(programs / "firstbad", "report").strip()).read_text()
    assert "6 cells" in output(programs / "firstbad", "run", "matrix/quick.toml", "--dry-run")
    (package,) = tmp_path.glob("venv/lib/*/site-packages/orchestrator")
    assert (package / "py.typed").exists() and list(package.glob("shipped/Dockerfiles/*"))
    assert list(package.parent.glob("firstbad-*.dist-info/licenses/LICENSE"))
