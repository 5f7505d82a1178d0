import os

import pytest

OWN_SETTINGS = {name: os.environ.get(name) for name in ("FIRSTBAD_CACHE", "FIRSTBAD_DISK_BUDGET")}


@pytest.fixture(autouse=True)
def shared_downloads(firstbad, tmp_path_factory, monkeypatch):
    """One cache for all these tests: the one that you have set, else a temporary one."""
    monkeypatch.setenv("FIRSTBAD_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    for name, value in OWN_SETTINGS.items():
        if value:
            monkeypatch.setenv(name, value)
