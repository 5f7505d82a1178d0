"""Measure what recording each module's calls adds to a forward pass of distilgpt2.

It needs torch and transformers, and downloads the model: `python -m benchmarks.module_hooks [ROUNDS]`.
Each pass has a process of its own, so that its peak memory is its own, and the two kinds take turns.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.model.checks import Scope
from orchestrator.probe.agent.torch_modules import VARIABLE
from orchestrator.probe.records import install_agent

# The first pass also summarises the weights. Time is that of one thread's CPU, which a busy host disturbs least.
FORWARD = """
import json, resource, sys, time
import torch, transformers

torch.set_num_threads(1)
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
sum(weight.sum().item() for weight in model.parameters())  # The weights are mapped, and not yet read.
tokens = torch.arange(int(sys.argv[1]))[None]
seconds = []
with torch.no_grad():
    for _ in range(3):
        started = time.process_time()
        model(tokens)
        seconds.append(time.process_time() - started)
print(json.dumps([seconds[0], min(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
"""


def forward(tokens: int, *, recorded: bool) -> list[float]:
    """Return the seconds of the first pass and of a later one, and the peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        variables = install_agent(Path(folder), Scope(), os.environ, ()) | {"PYTHONPATH": f"{folder}/agent"}
        variables |= {VARIABLE: folder} if recorded else {}
        command = [sys.executable, "-c", FORWARD, str(tokens)]
        printed = subprocess.run(command, env=variables, capture_output=True, check=True).stdout
        assert any(Path(folder).glob("modules-*")) == recorded
    return json.loads(printed)


def main(rounds: int = 3) -> None:
    print("| tokens | first pass | later passes | peak memory |\n|---|---|---|---|")
    for tokens in (16, 128, 1024):
        runs = [[forward(tokens, recorded=recorded) for recorded in (False, True)] for _ in range(rounds)]
        plain, hooked = (map(statistics.median, zip(*side, strict=True)) for side in zip(*runs, strict=True))
        units = (".2f", "s"), (".2f", "s"), (",.0f", "MiB")
        cells = [
            f"{a:{form}} {unit} × {b / a:.2f}"
            for a, b, (form, unit) in zip(plain, hooked, units, strict=True)
        ]
        print(f"| {tokens:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
