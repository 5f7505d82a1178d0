"""Do we install what uv installs? `python -m benchmarks.wheels [NAME...]` compares the two trees for real wheels.

For each name, uv installs the newest wheel that fits this Python into a venv of its own, and then the oldest.
Ours go through the pool, together as in a lock. Every path, file and execute bit is compared. It needs the real index.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from orchestrator.catalog import interpreters, machine
from orchestrator.catalog.indexes import configured
from orchestrator.catalog.release import fitting
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.install import Installer, site_packages
from orchestrator.envs.pool import Pool, item_name
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.versions import as_version
from orchestrator.system import folders, uv
from orchestrator.system.snapshots import file_hash
from orchestrator.system.watch import Watch

NAMES = """
absl-py aiohttp alabaster alembic anyio appdirs argcomplete arrow astroid attrs awscli babel
backports-functools-lru-cache bandit bcrypt beautifulsoup4 black bleach blinker boto boto3 bottle build
cachetools celery certifi cffi chardet charset-normalizer click cloudpickle colorama coverage cryptography
cython decorator dill distlib django dnspython docker docutils faker fastapi filelock flake8 flask fonttools
freezegun frozenlist fsspec future gitpython google-api-core google-auth googleapis-common-protos greenlet
gunicorn h11 httpcore httpx huggingface-hub humanize hypothesis idna importlib-metadata ipykernel ipython
isort itsdangerous jedi jinja2 jmespath joblib jsonpatch jsonschema jupyter-core kiwisolver lxml mako markdown
markupsafe marshmallow meson mock more-itertools msgpack multidict nbconvert networkx ninja nose numpy
oauthlib openpyxl packaging paramiko pbr pexpect pillow pip platformdirs pluggy prompt-toolkit protobuf psutil
pyasn1 pybind11 pycodestyle pydantic pydantic-core pyflakes pygments pyjwt pylint pyparsing pyserial pytest
pytest-cov python-dateutil python-dotenv pytz pyyaml pyzmq redis regex requests rich rsa ruamel-yaml
setuptools six sphinx sphinxcontrib-applehelp sqlalchemy sqlparse starlette tabulate tenacity tomli tornado
tox tqdm typing-extensions urllib3 virtualenv waitress werkzeug wheel zope-interface
""".split()  # noqa: SIM905


def tree(venv: Path) -> dict[str, object]:
    """Describe each path. Bytecode that a wheel ships by mistake is left out, as Python makes its own."""
    return {
        str(path.relative_to(venv)): path.is_dir() or (file_hash(path), path.stat().st_mode & 0o111)
        for path in venv.rglob("*")
        if "__pycache__" not in path.parts and not path.is_symlink() and path.name not in ("RECORD", ".lock")
    }


def differences(names: list[str], resolution: str, scratch: Path) -> Iterator[tuple[Distribution, list[str]]]:
    python, catalog, watch = interpreters.own(), Catalog(configured()), Watch()
    pool, platforms = Pool(Cache(scratch / "cache"), catalog), machine.describe("local").platforms
    installer = Installer(scratch, python, catalog.indexes, scratch / "cache", watch)
    wanted = {}
    for name in names:
        with folders.scratch(inside=scratch) as folder:
            venv = installer.create(folder / "venv")
            options = ["--no-deps", "--only-binary=:all:", "--no-cache", f"--resolution={resolution}"]
            command = [uv.binary(), "pip", "install", f"--python={venv}", *options, name]
            if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                print(f"uv does not install the {resolution} {name}: {' '.join(done.stderr.split())[-200:]}")
                continue
            (installed,) = metadata.distributions(path=[str(venv / site_packages(python.version))])
            release = next(
                each for each in catalog.listed(name) if each.version == as_version(installed.version)
            )
            wheel = fitting(release.files, python.version, platforms)[0]
            wanted[wheel.as_distribution(name, str(release.version))] = tree(venv)
    lock = Lock(python.version, "", tuple(wanted))
    pool.fill(lock, python, scratch, watch)
    for dist, theirs in wanted.items():
        with folders.scratch(inside=scratch) as folder:
            pool.link([item_name(dist, lock)], venv := installer.create(folder / "venv"))
            ours = tree(venv)
        yield dist, sorted(path for path in ours | theirs if ours.get(path) != theirs.get(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    names, equal = parser.parse_args().names, []
    for resolution in ("highest", "lowest"):
        with folders.scratch() as scratch:
            for dist, paths in differences(names, resolution, scratch):
                equal.append(not paths)
                if paths:
                    print(
                        f"{dist.filename}: {len(paths)} paths differ, such as {', '.join(paths[:4])}",
                        flush=True,
                    )
    print(f"{sum(equal)} of {len(equal)} wheels are installed as uv installs them.")
    sys.exit(not all(equal))


if __name__ == "__main__":
    main()
