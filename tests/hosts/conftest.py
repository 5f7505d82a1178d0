import pytest

from tests.rigs.signals import Signals
from tests.rigs.sshd import boxes, sshd  # noqa: F401


@pytest.fixture
def signals(tmp_path):
    return Signals(tmp_path / "signals")
