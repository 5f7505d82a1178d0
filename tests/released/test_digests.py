"""The hashes by which stored results are found have the values that the release gave them."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import HostKind, Image, Machine
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame, Signature
from orchestrator.runner.placing import Plan
from orchestrator.store.store import Store
from tests.released.pins import assert_kept

FORMAT_1 = Path(__file__).parents[1] / "store" / "format-1"

ERROR = Signature("exception", "ValueError: the bug")
SIGNATURES = {
    "exception": ERROR,
    "with a stack": replace(ERROR, printed="ValueError: the bug!", frames=(Frame("a.py", 3, "f", "a"),)),
    "not ASCII": Signature("text", "héllo ✗"),
    "signal": Signature("signal", "SIGSEGV"),
    "tests": Signature("tests", "2 tests fail", tests=("t.py::a: KeyError: 'a'", "t.py::b[1]: assert N")),
    "with counts": Signature("tests", "1 test fails", tests=("t.py::a: KeyError",), reached=9, left_out=2),
}

WHEEL = Distribution("lib", "1.0", "wheel", "https://example.invalid/lib.whl", "ab" * 32, "lib.whl", 887)
BUILT = Distribution("ext", "2.0", "sdist", "https://example.invalid/ext.tar.gz", "cd" * 32, build="gcc 12")
VENV = Lock("3.11.7", "linux_x86_64", (WHEEL,), "3.11.7 (main) [GCC 12.2.0]")
LOCKS = {
    "empty": Lock("3.9.1", "macosx_14_0_arm64", ()),
    "wheel": VENV,
    "built": replace(VENV, distributions=(WHEEL, BUILT)),
    "no hash": replace(VENV, distributions=(replace(WHEEL, hash=""),)),
    "project": replace(VENV, distributions=(Distribution("mine", "0", "project", "snapshot:12/", "12"),)),
    "dated": replace(VENV, cuda="cu128", as_of=datetime(2025, 1, 1, tzinfo=UTC), overridden=("lib",)),
    "image": replace(VENV, image=Image("example.invalid/torch:24.01", "sha256:12", {"torch": "2.2"}, "12.3")),
    "unseen image": replace(VENV, image=Image("example.invalid/torch:24.01", "")),
}

SCRIPT = Launch("repro", "ef" * 16, "repro.py")
LAUNCHES = {
    "script": SCRIPT,
    "expect": replace(SCRIPT, expect="the bug"),
    "command": Launch("suite", "01" * 16, command=("pytest", "-x", "tests/é.py")),
    "torchrun": replace(SCRIPT, launcher="torchrun", nproc=2, gpus=2, timeout=30.0),
    "variables": replace(SCRIPT, variables={"B": "2", "A": "1"}, secrets=("TOKEN",)),
    "data": replace(SCRIPT, data={"weights": "/data/weights"}, data_stamp="3f"),
    "text": replace(SCRIPT, gpus=0, pass_on="ready", fail_on_text="nan"),
}

BARE = Machine("a", HostKind("linux-x86_64"), ("linux_x86_64",), cores=2, memory=1 << 30)
MACHINES = {
    "bare": BARE,
    "renamed": replace(BARE, name="b", cores=64),
    "tools": replace(BARE, compiler="c++ 12.2.0", toolkit="12.4", settings="9a"),
    "GPU": replace(BARE, kind=HostKind("linux-aarch64", "NVIDIA A100", "580.65.06")),
}


def key(launch, lock, machine):
    return Plan(cell=None, launch=launch, machine=machine, key="", lock=lock).key_on(machine)


def test_marks_and_digests_are_kept():
    assert_kept(
        "digests",
        [
            *(f"signature, {name}: {one.mark}" for name, one in SIGNATURES.items()),
            *(f"lock, {name}: {one.digest}" for name, one in LOCKS.items()),
            *(f"launch, {name}: {one.digest}" for name, one in LAUNCHES.items()),
            *(
                f"key, {lock} on {name}: {key(SCRIPT, LOCKS[lock], machine)}"
                for lock in ("wheel", "image")
                for name, machine in MACHINES.items()
            ),
        ],
    )


def test_what_a_format_1_store_holds_keeps_its_digests(tmp_path):
    facts = []
    with Store(shutil.copytree(FORMAT_1, tmp_path / "store"), create=False) as store:
        for log in (FORMAT_1 / "logs").iterdir():
            probe = store.probe(log.name.partition(".")[0])
            facts.append(f"probe {probe.id} launch: {probe.launch.digest}")
            if probe.lock:
                facts.append(f"probe {probe.id} lock: {probe.lock.digest}")
                facts.append(f"probe {probe.id} key: {key(probe.launch, probe.lock, MACHINES['tools'])}")
            if probe.signature:
                facts.append(f"probe {probe.id} mark: {probe.signature.mark}")
        facts += [f"finding {one.id} mark: {one.signature.mark}" for one in store.findings()]
    assert_kept("digests-format-1", facts)
