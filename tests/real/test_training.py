"""Planted releases under real torch, on the CPU: two ranks on gloo, and a compiled model."""

import textwrap

import pytest

from tests.rigs.index import Index
from tests.rigs.matrices import by_cell, run_scripts, shown

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3600)]
TORCH = "torch==2.13.0"
JOB = """\
import datetime, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
group = dist.new_group(timeout=datetime.timedelta(seconds={patience}))
try:
    if dist.get_rank() == 1:
{work}
    dist.all_reduce(torch.ones(4), group=group)
finally:
    rank = dist.get_rank()
    dist.destroy_process_group()
    del group
    time.sleep(3 * rank)
"""
FAILURES = {
    "exit": ("sys.exit('no rows')", "exit 1: no rows"),
    "exception": ("raise ValueError('bad shape')", "ValueError: bad shape"),
    "hang": ("time.sleep(3600)", "TIMEOUT: timed out"),
}


def job(work, patience):
    return JOB.format(work=textwrap.indent(work, " " * 8), patience=patience)


def failing_stack(firstbad, probe):
    return firstbad("show", probe).out.partition("Failing stack")[2].partition("\n\n")[0]


@pytest.fixture
def planted(monkeypatch):
    """An index on loopback, before the real one."""
    index = Index()
    monkeypatch.setenv("UV_INDEX", index.url)
    yield index
    index.close()


@pytest.mark.parametrize(("statement", "signature"), FAILURES.values(), ids=FAILURES)
def test_rank_1s_own_failure_is_bisected_past_an_earlier_one(firstbad, planted, statement, signature):
    """Rank 0 says the same of both failures."""
    library = "import sys, time\ndef load():\n    {}\ndef step():\n    {}\n"
    earlier = statement.replace("no rows", "no file").replace("bad shape", "bad name")
    bodies = [("pass", "pass"), *[(earlier, "pass")] * 2, ("pass", "pass"), ("pass", statement)]
    planted.series(
        "planted-lib", [f"1.{n}" for n in range(5)], lambda at: library.format(*bodies[int(at[2])])
    )
    firstbad.write("train.py", "import planted_lib\n" + job("planted_lib.load()\nplanted_lib.step()", 5))
    torchrun = "torchrun --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port} train.py"
    done = firstbad.json(f"bisect --package planted-lib --good 1.0 --with {TORCH} --jobs 1 -- {torchrun}")
    assert (done["result"], done["first_bad"], done["signature"]) == ("found", "1.4", signature)
    stack = failing_stack(firstbad, done["bad_probe"])
    assert "planted_lib/__init__.py:5" in stack and "torch/distributed" not in stack


def test_deepspeeds_launcher_hides_no_failure_of_rank_1(firstbad):
    table = "launcher = 'deepspeed'\nnproc = 2\ngpus = 0\ntimeout = 120"
    cases = {name: (table, job(statement, 3600)) for name, (statement, _) in FAILURES.items()}
    done = run_scripts(firstbad, cases, f"with = ['{TORCH}', 'deepspeed==0.20.4', 'setuptools']", "--jobs 1")
    assert by_cell(done, "signature") == {name: signature for name, (_, signature) in FAILURES.items()}
    for cell in done["cells"]:
        assert f"{cell['case']}.py:14" in failing_stack(firstbad, cell["probe"])
    assert "The stack of rank 0" in shown(firstbad, done, 2)["log"]


MODEL = """\
import random, torch
class Pool(torch.nn.Module):
    def forward(self, x): return x + NOISE
class Act(torch.nn.Module):
    def forward(self, x): return torch.nn.functional.{}(x)
NOISE = torch.tensor([random.gauss(0, 1e-4) for _ in range(8)])
def build(): return torch.nn.Sequential(torch.nn.Linear(8, 8), Pool(), Act(), torch.nn.Linear(8, 1))
"""


def test_the_first_module_of_a_compiled_model_whose_values_wobble(firstbad, planted):
    planted.series("planted-lib", ["1.0", "1.1"], lambda at: MODEL.format("gelu" if at == "1.0" else "silu"))
    script = """
        import planted_lib, torch
        torch.manual_seed(0)
        model = torch.compile(planted_lib.build(), fullgraph=True, backend="eager")
        print(model(torch.ones(2, 8)).sum().item())
    """
    firstbad.write("repro.py", script)
    done = firstbad.json(f"bisect repro.py --package planted-lib --good 1.0 --with {TORCH} --compare output")
    assert (done["first_bad"], done["first_module"]) == ("1.1", "2")
