import base64
import json

import pytest

from orchestrator.model.machine import Gpu
from orchestrator.model.recipe import Launch
from orchestrator.probe.launchers import command_line, free_port


def test_probes_at_once_never_share_a_port():
    with free_port() as first, free_port() as second:
        assert first != second


def test_torchrun_meets_on_loopback_at_the_probes_port():
    argv = command_line(Launch("a", "", "-train.py", ("--port={port}",), "torchrun", nproc=2), 4321, [])
    assert {"--nproc_per_node=2", "--master_addr=127.0.0.1", "--master_port=4321"} < set(argv)
    assert argv[-2:] == ["./-train.py", "--port=4321"]


@pytest.mark.parametrize(
    ("ids", "slots"), [("3 5", ["3", "5"]), ("3", ["3", "-1"]), ("", ["-1", "-1"]), (None, ["0", "1"])]
)
def test_deepspeed_is_told_exactly_the_assigned_gpus(ids, slots):
    gpus = None if ids is None else [Gpu(one, "") for one in ids.split()]
    argv = command_line(Launch("a", "", "a.py", (), "deepspeed", nproc=2), 4321, gpus)
    world = next(word for word in argv if word.startswith("--world_info=")).partition("=")[2]
    assert json.loads(base64.urlsafe_b64decode(world)) == {"localhost": slots}
