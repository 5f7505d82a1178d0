"""The commands that repeat a probe on a GPU host."""

import subprocess

import pytest

from orchestrator.model.case import Build
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.recipe import Launch
from orchestrator.report.text.plain_command import plain_command


@pytest.mark.parametrize(("given", "used"), [({}, "0,1"), ({"CUDA_VISIBLE_DEVICES": "4,5"}, "4,5")])
def test_deepspeed_keeps_to_the_gpus_that_the_reader_was_given(tmp_path, given, used):
    launch = Launch("a", "", "a.py", launcher="deepspeed", nproc=2)
    last = plain_command(Lock("3.11.7", "", ()), launch, gpu_host=True).splitlines()[-1]
    (tmp_path / "deepspeed").write_text('#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" "$@"')
    (tmp_path / "deepspeed").chmod(0o755)
    printed = subprocess.check_output(last, shell=True, env={"PATH": str(tmp_path), **given}, text=True)
    assert printed.split() == [used, "a.py"]


def test_a_build_keeps_its_options():
    apex = Distribution("apex", "0.1", "sdist", "", "")
    lock = Lock("3.11.7", "", (apex,), builds={"apex": Build(options=("--build-option=--cpp_ext",))})
    assert "--config-settings=--build-option=--cpp_ext apex==0.1" in plain_command(
        lock, Launch("a", "", "a.py")
    )
