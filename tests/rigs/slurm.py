"""A real Slurm of one node with two stand-in GPUs.

Slurm listens on every address, so it gets a network of its own, with nothing in it but loopback. A test
that asks for `slurm` moves there too, so it must ask for it before `index`.
"""

import ctypes
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.rigs import gpus
from tests.rigs.command import until
from tests.rigs.needs import need, unavailable
from tests.rigs.user import Account

CLONE_NEWNET = 0x40000000


@dataclass
class Slurm:
    folder: Path
    network: int
    account: Account

    @property
    def variables(self):
        return {
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "SLURM_CONF": str(self.folder / "slurm.conf"),
        }

    @property
    def queue(self):
        """The state of each job that is waiting, running or ending, by its id."""
        return dict(line.split() for line in self.ask("squeue", "-h", "-o", "%i %T").splitlines())

    def ask(self, *command):
        return subprocess.run(command, env=self.variables, capture_output=True, text=True, timeout=60).stdout

    def table(self, more="", setup=()):
        """For a hosts file. Only jobs find the stand-in GPUs, as on a cluster whose login node has none."""
        lines = [f"export PATH={self.folder}/bin:$PATH LD_LIBRARY_PATH={self.folder}/bin/lib64", *setup]
        return f'[[slurm]]\nqueue = "gpu"\ninterface = "lo"\nsetup = {lines}\n{more}\n'


@pytest.fixture(scope="session")
def slurm_daemons(account):
    need("slurmctld", "slurmd", "sbatch", "munged", "ip", root=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fb-slurm-", dir="/tmp")))
        folder.chmod(0o755)
        with _inside(None):
            rig = Slurm(folder, os.open("/proc/thread-self/ns/net", os.O_RDONLY), account)
            stack.callback(os.close, rig.network)
            _configure(rig)
            munge = [
                f"--{key}={folder}/munge.{key}" for key in ("socket", "key-file", "pid-file", "seed-file")
            ]
            stack.enter_context(_serving(rig, "munged", "--foreground", *munge))
            until((folder / "munge.socket").exists)
            daemons = [stack.enter_context(_serving(rig, name, "-D")) for name in ("slurmctld", "slurmd")]
            until(
                lambda: any(one.poll() for one in daemons) or rig.ask("sinfo", "-h", "-o", "%t") == "idle\n"
            )
        for daemon in filter(subprocess.Popen.poll, daemons):
            unavailable(f"Slurm cannot run here: {(folder / f'{daemon.args[-2]}.log').read_text()[-300:]}")
        yield rig


@pytest.fixture
def slurm(firstbad, slurm_daemons, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm_daemons.variables["SLURM_CONF"])
    with _inside(slurm_daemons.network):
        yield slurm_daemons
        firstbad.close()
        slurm_daemons.ask("scancel", "--partition=gpu")
        until(lambda: not slurm_daemons.queue)


@contextmanager
def _inside(network):
    """Moves this thread, and whatever it then starts, into that network or into a new one."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as before:
        if libc.unshare(CLONE_NEWNET) if network is None else libc.setns(network, CLONE_NEWNET):
            unavailable(f"needs a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


def _configure(rig):
    folder, node = rig.folder, socket.gethostname().partition(".")[0]
    # Slurm looks names up only if there is an address besides 127.0.0.1.
    for command in ("link set lo up", "address add 127.0.0.2/32 dev lo"):
        subprocess.run(["ip", *command.split()], env=rig.variables, check=True)
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "munge.key-file").write_bytes(os.urandom(128))
    (folder / "munge.key-file").chmod(0o600)
    gpus.stand_in(folder / "bin", 2)
    for number in range(2):
        os.mknod(folder / f"gpu{number}", 0o20666, os.stat(os.devnull).st_rdev)  # noqa: PTH116
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    settings = f"""
        ClusterName=rig
        SlurmctldHost={node}(127.0.0.1)
        SlurmUser=root
        AuthInfo=socket={folder}/munge.socket
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        SlurmdParameters=config_overrides
        ReturnToService=2
        GresTypes=gpu
        NodeName={node} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
        PartitionName=gpu Nodes=ALL Default=YES State=UP
    """
    (folder / "slurm.conf").write_text("".join(f"{line.strip()}\n" for line in settings.splitlines()))


@contextmanager
def _serving(rig, *command):
    with (rig.folder / f"{command[0]}.log").open("w") as log:
        process = subprocess.Popen(
            rig.account.known_to(*command),
            env=rig.variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
