"""A worker on another Python than the client's, whose compiled packages come from the real index."""

import sys

import pytest

from orchestrator.catalog import interpreters
from tests.rigs.matrices import by_cell, run_scripts, shown

pytestmark = pytest.mark.real


def test_a_worker_runs_on_another_minor_version(firstbad, boxes, tmp_path):
    minors = {f"3.{minor}" for minor in range(11, 20) if minor != sys.version_info.minor}
    other = next((one for one in interpreters.installed(tmp_path / "uv") if one.minor in minors), None)
    if not other:
        pytest.skip("needs a second Python, 3.11 or newer")
    firstbad.write("hosts.toml", f'[[ssh]]\nhost = "gpu1"\npython = "{other.path}"')
    done = run_scripts(firstbad, {"case": "raise KeyError(1)"}, options="--hosts hosts.toml", code=1)

    assert by_cell(done, "signature") == {"case": "KeyError: 1"}
    assert shown(firstbad, done)["lock"]["python"] == other.version
