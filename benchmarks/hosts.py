"""How well probes spread over ssh hosts: `python -m benchmarks.hosts`, as root, with sshd installed.

The two hosts are ssh servers on this machine, each with its own cache. The probes sleep, as they would while
a GPU works, so the figures show what firstbad adds. Times run from the start of the job to its end.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import orchestrator
from orchestrator.model.events import Probed
from tests.rigs import sshd
from tests.rigs.index import Index

PROBES, VERSIONS = 48, [f"1.{n}" for n in range(64)]
FIRST_BAD = (1, 23, 40, 63)


def settings(index: Index, slots: int, **more: object) -> orchestrator.Settings:
    shares = {"gpu1": (slots + 1) // 2, "gpu2": slots // 2}
    Path("hosts.toml").write_text(
        "".join(f'[[ssh]]\nhost = "{host}"\nslots = {share}\n' for host, share in shares.items() if share)
    )
    return orchestrator.Settings(
        hosts=Path("hosts.toml"),
        index=[index.url],
        torch_index=index.torch,
        rerun=True,
        store=Path("store"),
        cache=Path("cache"),
        **more,
    )


def matrix_seconds(index: Index, slots: int, sleep: float) -> float:
    Path("sleep.py").write_text(f"import lib, time\ntime.sleep({sleep})\n")
    Path("matrix.toml").write_text(f'cases = ["sleep.py"]\n[axes]\nlib = {VERSIONS[:PROBES]}\n')
    began = time.monotonic()
    ran = orchestrator.run("matrix.toml", settings=settings(index, slots))
    assert [probe.outcome for probe in ran.probes] == ["pass"] * PROBES
    return time.monotonic() - began


def rounds(index: Index, first_bad: int, sleep: float) -> tuple[int, int]:
    """The most probes that ran one after another between the ends and the confirmation, and how many ran there."""
    Path("repro.py").write_text(f"import lib, time\ntime.sleep({sleep})\nassert lib.LIMIT < {first_bad}\n")
    ended = {}

    def listen(event: object) -> None:
        if isinstance(event, Probed):
            ended[event.probe.id] = time.time()

    answer = orchestrator.bisect(
        orchestrator.find_case("repro.py"),
        "lib",
        VERSIONS[0],
        VERSIONS[-1],
        settings=settings(index, 7, listener=listen),
    )
    assert answer.finding.first_bad == VERSIONS[first_bad]
    narrowing = {step.probe for step in answer.finding.steps if step.phase == "narrow"}
    count, free = 0, 0.0
    for probe in sorted((one for one in answer.probes if one.id in narrowing), key=lambda one: ended[one.id]):
        if probe.started.timestamp() >= free:
            count, free = count + 1, ended[probe.id]
    return count, len(narrowing)


def measure(index: Index, sleep: float) -> None:
    index.series("lib", VERSIONS, lambda version: f"LIMIT = {VERSIONS.index(version)}")
    # Installs the workers and the packages, so that no row pays for that.
    matrix_seconds(index, 8, 0)
    print(f"| slots | {PROBES} probes of {sleep:g} s | speed-up |\n|---|---|---|")
    seconds = {}
    for slots in (1, 2, 4, 8):
        seconds[slots] = matrix_seconds(index, slots, sleep)
        print(f"| {slots} | {seconds[slots]:.1f} s | {seconds[1] / seconds[slots]:.2f} |", flush=True)
    print(
        f"\nTarget: 6.5 at 8 slots.\n\n| first bad of {len(VERSIONS)} | rounds with 7 slots | probes |\n|---|---|---|"
    )
    for first_bad in FIRST_BAD:
        count, probes = rounds(index, first_bad, sleep)
        print(f"| {VERSIONS[first_bad]} | {count} | {probes} |", flush=True)
    print("\nTarget: 2 rounds.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleep", type=float, default=10, help="seconds for each probe")
    sleep = parser.parse_args().sleep
    with tempfile.TemporaryDirectory(prefix="fb-hosts-") as folder, sshd.servers(Path(folder)):
        os.environ["PATH"] = f"{folder}/bin{os.pathsep}{os.environ['PATH']}"
        (work := Path(folder, "work")).mkdir()
        os.chdir(work)
        index = Index()
        try:
            measure(index, sleep)
        finally:
            index.close()


if __name__ == "__main__":
    main()
