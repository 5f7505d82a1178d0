"""Commands that choose their own GPUs. The driver and deepspeed are stand-ins."""

import pytest

from orchestrator.model.recipe import Launch
from orchestrator.probe.gpu_choice import written_choice
from tests.rigs import gpus
from tests.rigs.matrices import by_cell

# As in the real one, --num_gpus N means GPUs 0 to N-1, whatever the variable says.
DEEPSPEED = """
import os, subprocess, sys
def main():
    _, _, count, *script = sys.argv
    os.environ["CUDA_VISIBLE_DEVICES"], given = "", ",".join(map(str, range(int(count))))
    sys.exit(subprocess.call([sys.executable, *script], env=os.environ | {"CUDA_VISIBLE_DEVICES": given}))
"""
# It fails unless firstbad holds the lock of each GPU that it uses, and assigned just those.
TRAIN = """
import fcntl, os, sys
assert os.environ["CUDA_VISIBLE_DEVICES"] == sys.argv[1], "not the assigned GPU"
with open(f"{os.environ['LOCKS']}/gpu-GPU-{int(sys.argv[1]):08x}-0000-0000-0000-000000000000") as lock:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(0)
sys.exit("nobody holds it")
"""


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("deepspeed --num_gpus 2 train.py", "0 1"),
        ("cd src && deepspeed --master_port 1 --no_local_rank --num_gpus=1 train.py", "0"),
        ("python -m deepspeed.launcher.runner --include localhost:2,3 train.py", "2 3"),
        ("deepspeed -i 'localhost:1' train.py", "1"),
        ("accelerate launch --multi_gpu --gpu_ids 4,5 train.py", "4 5"),
        ("CUDA_VISIBLE_DEVICES=3 python train.py", "3"),
        ("deepspeed train.py --num_gpus 2", ""),
        ("deepspeed --no_local_rank train.py --num_gpus 2", ""),
        ("deepspeed --num_gpus -1 train.py", ""),
        ("python train.py --deepspeed --num_gpus 2 --gpu_ids 1", ""),
        ("accelerate launch --gpu_ids all train.py", ""),
        ("CUDA_VISIBLE_DEVICES= python train.py", ""),
    ],
)
def test_reads_which_gpus_a_command_chooses(command, names):
    assert written_choice(Launch("a", "", command=("sh", "-c", command))).names == tuple(names.split())


@pytest.fixture
def run(firstbad, index, tmp_path, monkeypatch):
    gpus.give(monkeypatch, tmp_path, 3)
    index.add("deepspeed", "0.18.2", DEEPSPEED, scripts={"deepspeed": "deepspeed:main"})
    firstbad.write("train.py", TRAIN)
    firstbad.write("run.sh", 'deepspeed --num_gpus 1 train.py "$CUDA_VISIBLE_DEVICES"')

    def run(command):
        case = f"name = 'a'\ncommand = '{command}'\nwith = ['deepspeed']\ngpus = 1\nparams = {{ n = [1, 2] }}"
        firstbad.write("m.toml", f"[[case]]\n{case}\nenv = {{ LOCKS = '{tmp_path}/cache/locks' }}")
        return firstbad.json("run m.toml --jobs 2", code=None)

    return run


@pytest.mark.parametrize("command", ["deepspeed --num_gpus 1 train.py $CUDA_VISIBLE_DEVICES", "sh run.sh"])
def test_a_probe_holds_the_gpu_that_its_launcher_turns_to(run, monkeypatch, command):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1,0")
    done = run(command)
    assert by_cell(done) == {"1": "pass", "2": "pass"}
    assert "chooses GPU 0" in done.err and "--num_gpus" in done.err


def test_a_gpu_that_is_not_ours_is_refused_with_the_cure(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    done = run("deepspeed --num_gpus 1 train.py 0")
    assert by_cell(done) == {"1": "skip", "2": "skip"}
    assert by_cell(done, "reason")["1"] == (
        "The case chooses GPU 0 with `--num_gpus 1`, but firstbad may use only GPU 1, 2 on this host. "
        "Take that out, and ask for a number of GPUs with `gpus` or --gpus."
    )
