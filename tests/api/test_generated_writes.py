"""After `upgrade --write` on a generated project, real uv installs exactly a set that ran and passed.

TEST_WRITE_SEEDS=100-200 chooses the seeds of the soak.
"""

import hashlib
import json
import os
import random
import subprocess
import sys
from importlib.metadata import distributions

import pytest
from packaging.version import Version

from orchestrator.system import uv
from tests.rigs import wheels
from tests.rigs.projects import FINE, broken, pyproject, uv_in

VERSIONS = (
    *("0.9", "1.0", "1.0+corp1", "1.0.post1", "1.1rc1", "1.1", "1.1+corp1", "1.2", "1.2+corp1", "1.2+other"),
    *("2.0b1", "2.0", "2.1.dev1", "1!0.1"),
)
NAMES = ("a", "b", "c")
ELSEWHERE = "a==0.1 ; sys_platform == 'win32'"
CHECK = """
import importlib, importlib.metadata, json
found = {{dist.name: dist.version for dist in importlib.metadata.distributions()}}
for name in found:
    importlib.import_module(name).work()
print(json.dumps(found), file=open({log!r}, "a"))
"""
SOAK = range(*map(int, os.environ.get("TEST_WRITE_SEEDS", "100-130").split("-")))


class World:
    """Three packages whose pinned releases work together, and whose others may break, conflict or be yanked."""

    def __init__(self, seed, index):
        self.chance, self.index, self.hashes = random.Random(seed), index, {}
        self.releases = {name: sorted(self.chance.sample(VERSIONS, 6), key=Version) for name in NAMES}
        self.pins = {name: self.chance.choice(versions[:4]) for name, versions in self.releases.items()}

    def publish(self, name, version, code=FINE, yanked=False, **details):
        self.index.add(name, version, code, yanked=yanked, **details)
        self.hashes[name, version] = hashlib.sha256(
            wheels.wheel(name, version, code, **details)[1]
        ).hexdigest()

    def publish_pins(self, yanked=0.0):
        for name, version in self.pins.items():
            self.publish(name, version, yanked=self.chance.random() < yanked)
        self.publish("server", "1.0", requires=[self.cap("b")])
        self.publish("a", "0.1")

    def publish_others(self):
        self.publish("new", "1.0")
        for name, versions in self.releases.items():
            for version in (version for version in versions if version != self.pins[name]):
                other = self.chance.choice([other for other in NAMES if other != name])
                needs = self.chance.choice([[], [], [], ["new"], [self.cap(other)], [f"{other}<1"]])
                code = broken(name) if self.chance.random() < 0.25 else FINE
                self.publish(name, version, code, yanked=self.chance.random() < 0.1, requires=needs)

    def cap(self, name):
        allowed = [version for version in self.releases[name] if Version(version) >= Version(self.pins[name])]
        return f"{name}<={Version(self.chance.choice(allowed)).public}"

    def line(self, name, version, hashed):
        has_twin = any(other.startswith(f"{version}+") for other in self.releases.get(name, ()))
        text = f"{name}{'===' if has_twin or self.chance.random() < 0.1 else '=='}{version}"
        text += self.chance.choice(["", "", " ; python_version >= '3.8'"])
        text += " ; sys_platform != 'win32'" if name == "a" and ";" not in text else ""
        return text + (f" \\\n    --hash=sha256:{self.hashes[name, version]}" if hashed else "  # why")


def write_requirements(world, folder):
    chance, hashed = world.chance, world.chance.random() < 0.4
    a, b, c = (world.line(name, version, hashed) for name, version in world.pins.items())
    others = [ELSEWHERE + f" --hash=sha256:{world.hashes['a', '0.1']}" * hashed] if "win32" in a else []
    files = chance.choice(
        [
            {"requirements.txt": [a, *others, b, c]},
            {"requirements.txt": ["-r more/base.txt", a, *others], "more/base.txt": [b, c]},
            {"requirements.txt": ["-r more/base.txt", a, b], "more/base.txt": [b, c]},
            {"requirements.txt": [a, b, c] if hashed else ["-c pins.txt", a, b, "c"], "pins.txt": [c]},
        ]
    )
    if chance.random() < 0.6:
        files["deploy/prod.txt"] = ["-r ../requirements.txt", world.line("server", "1.0", hashed)]
    for name, lines in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes("".join(line + chance.choice(["\n", "\r\n"]) for line in lines).encode())


def installed(folder, file):
    target = folder.parent / f"site-{file.replace('/', '-')}"
    install = ["pip", "install", "--no-cache", f"--python={sys.executable}", f"--target={target}", "-r", file]
    hashes = ["--require-hashes"] if b"--hash" in (folder / file).read_bytes() else []
    done = subprocess.run([uv.binary(), *install, *hashes], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {dist.name: dist.version for dist in distributions(path=[str(target)])}


@pytest.mark.parametrize("kind", ["requirements", "uv.lock"])
@pytest.mark.parametrize(
    "seed",
    [
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2)),
        *(pytest.param(seed, marks=pytest.mark.soak) for seed in SOAK),
    ],
)
def test_uv_installs_exactly_what_was_run(firstbad, index, kind, seed):
    world, folder, log = World(seed, index), firstbad.folder, firstbad.folder.parent / "passed.jsonl"
    firstbad.write("check.py", CHECK.format(log=str(log)))
    if kind == "uv.lock":
        world.publish_pins()
        needs = [f"{name}>={Version(version).public}" for name, version in world.pins.items()]
        firstbad.write("pyproject.toml", pyproject(needs, '[dependency-groups]\nprod = ["server"]'))
        uv_in(folder, "lock")
    else:
        world.publish_pins(yanked=0.15)
        write_requirements(world, folder)
    world.publish_others()
    had_other_platform = kind == "requirements" and ELSEWHERE in (folder / "requirements.txt").read_text()

    firstbad("upgrade --write -- python check.py")
    if kind == "uv.lock":
        uv_in(folder, "sync", "--locked", f"--python={sys.executable}")
        got = {
            dist.name: dist.version
            for dist in distributions(path=list(map(str, folder.glob(".venv/lib/*/site*"))))
        }
    else:
        got = installed(folder, "requirements.txt")
    assert got in list(map(json.loads, log.read_text().splitlines()))
    for name, version in world.pins.items():
        assert Version(got[name]) >= Version(version)
        assert Version(version).local in (None, Version(got[name]).local)
    if (folder / "deploy").exists():
        assert installed(folder, "deploy/prod.txt") == {**got, "server": "1.0"}
    assert not had_other_platform or ELSEWHERE in (folder / "requirements.txt").read_text()
