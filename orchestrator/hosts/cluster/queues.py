"""Run workers as the jobs of a Slurm or PBS queue."""

import math
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from dask_jobqueue.pbs import PBSJob
from dask_jobqueue.slurm import SLURMJob
from distributed.utils import get_ip_interface

from orchestrator.hosts.cluster import connection
from orchestrator.hosts.cluster.connection import PrivateScheduler
from orchestrator.hosts.cluster.messages import WorkerSettings
from orchestrator.hosts.cluster.provider import Worker
from orchestrator.hosts.slots import slots_for
from orchestrator.model.errors import Trouble
from orchestrator.model.events import Stage
from orchestrator.spec.hosts import QueueTable
from orchestrator.system.watch import Watch

System = Literal["slurm", "pbs"]
JOB_NAME = "firstbad"
_CREDENTIALS = re.compile(r"(UV|PIP|FIRSTBAD)_.*(INDEX|MIRROR).*")
# Reads each job's id and cluster as it is submitted. Its input ends when we do, however that happens.
_JANITOR = """
trap '' HUP INT TERM
echo "$(cat)" | while read -r id option; do
    [ -z "$id" ] || [ -e "$2/$id$option.released" ] || "$1" $option "$id" </dev/null
done
rm -rf "$2"
"""


class _SlurmJob(SLURMJob):
    """A job that may land on another of the site's clusters, where its id means something else than here."""

    where = ""
    """The option with which Slurm's other commands find it."""

    def _job_id_from_submit_output(self, out: str) -> str:
        if found := re.search(r"^Submitted batch job \d+ on cluster ([\w.-]+)", out, re.MULTILINE):
            self.where = f"--clusters={found[1]}"
            self.cancel_command = f"scancel {self.where}"
        return str(super()._job_id_from_submit_output(out))  # type: ignore[no-untyped-call]


def job(system: System, table: QueueTable, scheduler: str, name: str, folder: Path) -> Any:
    """Build a dask-jobqueue job. What the hosts file does not set is left to the site, not to Dask's configuration."""
    log = shlex.quote(str(folder / f"{name}.log"))
    prologue = [f"exec >{log} 2>&1", *(f"{line} || exit" for line in table.setup)]
    if not table.gpus:
        # A node that does not fence off its devices would show us those of other jobs.
        prologue.append("export CUDA_VISIBLE_DEVICES=")
    minutes = math.ceil((table.walltime or 0) / 60)
    walltime = f"{minutes // 60:02}:{minutes % 60:02}:00"
    mebibytes = math.ceil((table.memory or 0) / 2**20)
    asked: dict[str, str | int | None]
    if system == "slurm":
        asked = {"-p ": table.queue, "-A ": table.account, "-t ": minutes and walltime}
        asked |= {"--cpus-per-task=": table.cores, "--mem=": mebibytes and f"{mebibytes}M"}
        own_gpus = any(re.match(r"--gres[= ].*gpu|--gpus|-G", line) for line in table.directives)
        asked["--gres=gpu:"] = None if own_gpus else table.gpus
        fixed = [f"-J {JOB_NAME}", "-n 1", "-o /dev/null", "--no-requeue"]
    else:
        chunk = {"ncpus": table.cores, "ngpus": table.gpus, "mem": mebibytes and f"{mebibytes}mb"}
        own_chunk = any(re.search(r"\b(select|nodes)=", line) for line in table.directives)
        select = "1" + "".join(f":{key}={value}" for key, value in chunk.items() if value)
        asked = {"-q ": table.queue, "-A ": table.account, "-l walltime=": minutes and walltime}
        asked["-l select="] = None if own_chunk else select
        fixed = [f"-N {JOB_NAME}", "-j oe", "-o /dev/null", "-r n"]
    python = os.path.expanduser(table.python or sys.executable)  # noqa: PTH111 (Path would drop a ./)
    return (_SlurmJob if system == "slurm" else PBSJob)(
        scheduler=scheduler,
        name=name,
        cores=1,
        processes=1,
        memory="1GB",
        shebang="#!/usr/bin/env bash",
        python=f"exec {shlex.quote(python)} -P",
        worker_command="orchestrator.hosts.cluster.worker",
        worker_extra_args=["--key", shlex.quote(str(folder / "key"))],
        job_directives_skip=["#"],
        job_extra_directives=[
            *fixed,
            *(f"{key}{value}" for key, value in asked.items() if value),
            *table.directives,
        ],
        job_script_prologue=prologue,
    )


class Queue:
    queued = True

    def __init__(
        self,
        system: System,
        name: str,
        table: QueueTable,
        scheduler: PrivateScheduler,
        cache: Path,
        withheld: Collection[str],
    ) -> None:
        """The variables in `withheld` are kept from the queue, because it stores a job's environment on disk."""
        self.name, self.table, self.max_workers, self.cache = name, table, table.max_jobs, cache
        self._system, self._scheduler = system, scheduler
        self._withheld = sorted({*withheld, *filter(_CREDENTIALS.fullmatch, os.environ)})
        self._submit, self._cancel = ("sbatch", "scancel") if system == "slurm" else ("qsub", "qdel")
        self._janitor: subprocess.Popen[str] | None = None
        self._mutex = threading.Lock()

    def settings(self, defaults: WorkerSettings) -> WorkerSettings:
        code = defaults.code if self.table.python else None
        table = self.table
        slots = most = table.slots or defaults.slots
        if not slots:
            # A node may show us all its cores and memory, of which only these are ours.
            slots = max(1, table.gpus)
            most = max(slots, slots_for(table.cores or 1, table.memory or sys.maxsize)) if table.gpus else 1
        own = replace(defaults, name=f"{self.name}@{{node}}", cache=str(self.cache), code=code)
        return replace(own, slots=slots, most_slots=most, preemptible=True)

    def start(self, watch: Watch) -> Worker:
        name = secrets.token_hex(8)
        with self._mutex:
            watch.check()
            submitted, where = self._enqueue(name)

        def release() -> None:
            self._scheduler.loop.start(submitted.close()).result()
            with suppress(OSError):
                (self._folder / f"{submitted.job_id}{where}.released").touch()
            # So that whoever looks next finds the queue empty. A slow epilogue is not waited for.
            for pause in (0.2, 0.5, 1, 2, 4, 4):
                time.sleep(pause)
                if self._state(submitted.job_id, where) is None:
                    break

        def why(event: str) -> str:
            return f"Job {submitted.job_id} {event}. {self._log_tail(name)}".strip()

        try:
            began = asked = time.monotonic()
            watch.say(f"waiting for the queue to start job {submitted.job_id}", Stage.BLOCKED)
            while not (address := self._scheduler.address_of(name)):
                watch.sleep(0.05)
                # Less and less often: a queue's controller serves everyone.
                if (now := time.monotonic()) > asked + min(60, 1 + (asked - began) / 4):
                    asked = now
                    if (state := self._state(submitted.job_id, where)) is None:
                        raise Trouble(why("ended before its worker joined"))
                    watch.say(
                        f"waiting for the queue to start job {submitted.job_id}: {state}", Stage.BLOCKED
                    )
        except BaseException:
            release()
            raise
        return Worker(
            self._scheduler.connection,
            address,
            lambda: None if self._scheduler.address_of(name) else why("ended"),
            release,
        )

    def close(self) -> None:
        with self._mutex:
            if self._janitor:
                with suppress(subprocess.TimeoutExpired):
                    self._janitor.communicate(timeout=60)

    def _enqueue(self, name: str) -> tuple[Any, str]:
        """Submit a job. Return it, and the option with which the queue's other commands find it."""
        if not self._janitor:
            self._prepare()
        assert self._janitor and self._janitor.stdin
        submitted = job(self._system, self.table, self._address, name, self._folder)
        unset = [word for variable in self._withheld for word in ("-u", variable)]
        try:
            # A site's SBATCH_* variables override a script's directives, but not the command line.
            lines = submitted.job_extra_directives if self._system == "slurm" else ()
            options = [word for line in lines for word in shlex.split(line, comments=True)]
            submitted.submit_command = shlex.join(["env", *unset, self._submit, *options])
            self._scheduler.loop.start(submitted.start()).result()
        except (RuntimeError, ValueError) as error:
            said = " ".join(str(error).rpartition("stderr:")[2].split())
            raise Trouble(f"The job was refused: {said.rstrip('.')}.") from error
        where = submitted.where if self._system == "slurm" else ""
        self._janitor.stdin.write(f"{submitted.job_id} {where}\n")
        self._janitor.stdin.flush()
        return submitted, where

    def _prepare(self) -> None:
        if not shutil.which(self._submit):
            raise Trouble(f"There is no {self._submit} on PATH. Run firstbad on a login node.")
        try:
            host = get_ip_interface(self.table.interface) if self.table.interface else None  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise Trouble(str(error)) from error
        self._address = self._scheduler.listen(host)
        (self.cache / "queues").mkdir(parents=True, exist_ok=True)
        # Only we can read this folder. The key cannot be in the script, which the queue keeps and may show.
        self._folder = Path(tempfile.mkdtemp(dir=self.cache / "queues"))
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, "firstbad-janitor", self._cancel, str(self._folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        (self._folder / "key").write_text(connection.key_to_line(self._scheduler.key))

    def _state(self, number: str, where: str) -> str | None:
        """Return a job's state, or None once it has left the queue.

        It is "unknown" if the controller does not answer.
        """
        query = (
            ["squeue", *where.split(), "-h", "-o", "%T %r", "-j"]
            if self._system == "slurm"
            else ["qstat", "-f"]
        )
        try:
            done = subprocess.run([*query, number], capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired):
            return "unknown"
        printed = done.stdout + done.stderr if done.returncode else done.stdout
        return read_state(self._system, done.returncode, printed)

    def _log_tail(self, name: str) -> str:
        try:
            lines = (self._folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        except OSError:
            return f"It left no log: check that the nodes can see {self.cache}."
        return lines[-1].strip()[:300] if lines else ""


def read_state(system: System, code: int, printed: str) -> str | None:
    if code:
        return (
            None if re.search(r"Invalid job id|Unknown Job Id|Job has finished", printed, re.I) else "unknown"
        )
    if system == "slurm":
        return re.sub(r"^CLUSTER: .*", "", printed).strip().removesuffix(" None").lower() or None
    found = re.search(r"job_state = (\w)", printed)
    letter = found[1] if found else ""
    return (
        None if letter in ("C", "F") else {"Q": "queued", "H": "held", "R": "running"}.get(letter, "unknown")
    )
