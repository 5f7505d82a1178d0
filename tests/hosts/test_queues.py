"""Job scripts as text. No test runs PBS."""

import asyncio
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.hosts.cluster.queues import Queue, job, read_state
from orchestrator.model.errors import Trouble
from orchestrator.spec.hosts import QueueTable
from orchestrator.system.watch import Watch

FULL = {"queue": "gpu", "gpus": 2, "cores": 8, "memory": "64GiB", "walltime": "26h", "account": "lab"}


def script(system, **keys):
    table = QueueTable.model_validate(keys)
    return job(system, table, "tls://login:4000", "w1", Path("/my cache/q")).job_script().splitlines()


def test_a_pbs_script_asks_for_what_the_file_says_and_starts_the_worker():
    *lines, command = script("pbs", **FULL, directives=["-l place=excl"], setup=["module load cuda"])

    assert lines == [
        "#!/usr/bin/env bash",
        "",
        "#PBS -N firstbad",
        "#PBS -j oe",
        "#PBS -o /dev/null",
        "#PBS -r n",
        "#PBS -q gpu",
        "#PBS -A lab",
        "#PBS -l walltime=26:00:00",
        "#PBS -l select=1:ncpus=8:ngpus=2:mem=65536mb",
        "#PBS -l place=excl",
        "exec >'/my cache/q/w1.log' 2>&1",
        "module load cuda || exit",
    ]
    words = shlex.split(command)
    assert words[:6] == [
        "exec",
        sys.executable,
        "-P",
        "-m",
        "orchestrator.hosts.cluster.worker",
        "tls://login:4000",
    ]
    assert words[-2:] == ["--key", "/my cache/q/key"]


def test_a_slurm_script_leaves_to_the_site_what_the_file_does_not_say():
    fixed = ["-J firstbad", "-n 1", "-o /dev/null", "--no-requeue"]
    asked = ["-p gpu", "-A lab", "-t 26:00:00", "--cpus-per-task=8", "--mem=65536M", "--gres=gpu:2"]

    def directives(**keys):
        return [
            line.removeprefix("#SBATCH ") for line in script("slurm", **keys) if line.startswith("#SBATCH")
        ]

    assert directives() == fixed
    assert directives(**FULL) == fixed + asked


@pytest.mark.parametrize(
    ("system", "directive", "ours"),
    [("slurm", "--gres=gpu:a100:2", "--gres=gpu:2"), ("pbs", "-l nodes=1:ppn=4:gpus=2", "select=")],
)
def test_a_directive_that_asks_for_gpus_takes_the_place_of_ours(system, directive, ours):
    text = "\n".join(script(system, gpus=2, directives=[directive]))
    assert directive in text and ours not in text


@pytest.mark.parametrize(
    ("system", "code", "printed", "state"),
    [
        ("slurm", 0, "PENDING Resources\n", "pending resources"),
        ("slurm", 0, "", None),
        ("slurm", 0, "CLUSTER: far\nRUNNING None\n", "running"),
        ("slurm", 0, "CLUSTER: far\n", None),
        ("slurm", 1, "slurm_load_jobs error: Invalid job id specified", None),
        ("slurm", 1, "slurm_load_jobs error: Socket timed out on send/recv operation", "unknown"),
        ("pbs", 0, "Job Id: 7.head\n    job_state = Q\n", "queued"),
        ("pbs", 0, "Job Id: 7.head\n    job_state = C\n", None),
        ("pbs", 35, "qstat: 7.head Job has finished, use -x or -H", None),
    ],
)
def test_only_a_job_that_has_left_the_queue_counts_as_ended(system, code, printed, state):
    assert read_state(system, code, printed) == state


@pytest.mark.parametrize("joins", [False, True])
def test_a_job_on_another_cluster_is_sought_and_cancelled_there(tmp_path, monkeypatch, joins):
    """Slurm's commands are stand-ins here, since several clusters need its database."""
    for name in ("sbatch", "squeue", "scancel"):
        answer = "echo Submitted batch job 7 on cluster far" * (name == "sbatch")
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n{answer}\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("orchestrator.hosts.cluster.connection.key_to_line", str)
    scheduler = SimpleNamespace(
        listen=lambda _: "tls://127.0.0.1:9",
        key="",
        connection=None,
        address_of=lambda _: joins,
        loop=SimpleNamespace(start=lambda work: SimpleNamespace(result=lambda: asyncio.run(work))),
    )
    queue = Queue("slurm", "q", QueueTable(directives=["-M near,far"]), scheduler, tmp_path, ())
    if joins:
        queue.start(Watch())  # It is never released, which leaves it to the janitor.
    else:
        with pytest.raises(Trouble, match="ended before its worker joined"):
            queue.start(Watch())
    queue.close()
    calls = (tmp_path / "calls").read_text().splitlines()[1:]
    assert set(calls) == {
        "scancel --clusters=far 7",
        *["squeue --clusters=far -h -o %T %r -j 7"] * (not joins),
    }
