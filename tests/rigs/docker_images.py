"""Stand-in images, made without an engine: this machine's Python, and the traits of NGC's images."""

import gzip
import hashlib
import io
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tests.rigs import wheels

PYTHON = Path(sys._base_executable).resolve()
PROGRAMS = ("sh", "cat", "cp", "env", "ln", "ls", "mkdir", "rm", "sleep")
PATH = "/usr/local/bin:/usr/bin:/bin"
ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"
_UNUSED = re.compile(
    r"/(tests?|(site|dist)-packages|idlelib|tkinter|ensurepip|lib2to3|config-[^/]*)/|\.opt-\d|_tkinter"
)
_BANNER = """#!/bin/sh
echo "== PyTorch =="
echo "NVIDIA Release $NVIDIA_PYTORCH_VERSION (build $NVIDIA_BUILD_ID)"
echo "ERROR: The NVIDIA Driver was not detected. GPU functionality will not be available." >&2
export ENTRYPOINT_RAN=1
exec "$@"
"""


@dataclass(frozen=True)
class Layer:
    packed: bytes
    unpacked_digest: str


@dataclass(frozen=True)
class Image:
    layers: tuple[Layer, ...]
    variables: dict
    entrypoint: tuple[str, ...] = ()

    def plus(self, files):
        return replace(self, layers=(*self.layers, layer(files)))


def plain(packages=(), files=None, variables=None, entrypoint=()):
    """An image with Python. `packages` are (name, version, code), followed by any requirements."""
    contents = {"/usr/local/bin/python3": PYTHON, f"{site()}/README.txt": "", **(files or {})}
    for name, version, code, *requires in packages:
        _, wheel = wheels.wheel(name, version, code, requires=requires)
        archive = zipfile.ZipFile(io.BytesIO(wheel))
        contents |= {f"{site()}/{path}": archive.read(path).decode() for path in archive.namelist()}
    return Image((base(), layer(contents)), {"PATH": PATH, **(variables or {})}, entrypoint)


def ngc(tag, torch, packages=(), cuda="12.3.2.001", code=""):
    """With the banner, the variables, the constraints file and a torch such as 2.2.0a0+81ea7a4."""
    packages = [("torch", torch, f"__version__ = {torch!r}\n{code}"), *packages]
    files = {
        ENTRYPOINT: _BANNER,
        "/usr/local/bin/python": PYTHON,
        "/etc/pip/constraint.txt": "".join(f"{name}=={version}\n" for name, version, *_ in packages),
    }
    variables = {
        "NVIDIA_PYTORCH_VERSION": tag,
        "NVIDIA_BUILD_ID": str(int(hashlib.sha256(tag.encode()).hexdigest()[:6], 16)),
        "NVIDIA_VISIBLE_DEVICES": "all",
        "PYTORCH_VERSION": torch,
        "CUDA_VERSION": cuda,
        "CUDNN_VERSION": "8.9.7.29+cuda12.2",
        "NCCL_VERSION": "2.19.4",
        "PIP_CONSTRAINT": "/etc/pip/constraint.txt",
        "LD_LIBRARY_PATH": f"{site()}/torch/lib:/usr/local/cuda/compat/lib",
    }
    return plain(packages, files, variables, (ENTRYPOINT,))


def cuda(version):
    """A CUDA base, with no Python on its path until its stand-in for apt-get is asked for one."""
    apt = f'#!/bin/sh\ncase "$*" in *install*python3*) ln -s {PYTHON} /usr/local/bin/python3;; esac\n'
    files = {"/opt/tools/apt-get": apt, f"{site()}/README.txt": ""}
    files |= {f"/opt/tools/{name}": Path("/bin", name) for name in PROGRAMS}
    return Image((base(), layer(files)), {"PATH": "/usr/local/bin:/opt/tools", "CUDA_VERSION": version})


def site():
    return _folder("purelib")


@cache
def _folder(name):
    asked = f"import sysconfig; print(sysconfig.get_path({name!r}))"
    return subprocess.check_output([PYTHON, "-I", "-c", asked], text=True).strip()


@cache
def base():
    """Python, a shell and the libraries that they and uv link to."""
    from uv import find_uv_bin

    library = Path(_folder("stdlib"))
    files = {
        str(path): path
        for path in library.rglob("*")
        if not _UNUSED.search(f"/{path.relative_to(library)}") and path.is_file()
    }
    files |= {str(PYTHON): PYTHON} | {f"/bin/{name}": Path(shutil.which(name)) for name in PROGRAMS}
    programs = [path for name, path in files.items() if name.endswith(".so") or "/bin/" in name]
    linked = subprocess.run(["ldd", find_uv_bin(), *programs], capture_output=True, text=True).stdout
    files |= {name: Path(name) for name in re.findall(r"(/\S+) \(0x", linked)}
    contents = {name: (path.read_bytes(), path.stat().st_mtime) for name, path in files.items()}
    return layer({**contents, "/etc/passwd": "root:x:0:0::/root:/bin/sh\n", "/usr/local/bin/.keep": ""})


def layer(contents):
    """Absolute paths to text, to bytes with their time, or to the Path that a link points at."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        folders = {str(parent) for name in contents for parent in Path(name).parents} - {"/"}
        for name in sorted(folders | {"/tmp"}):
            entry = tarfile.TarInfo(name[1:])
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if name == "/tmp" else 0o755
            archive.addfile(entry)
        for name, content in contents.items():
            entry, data = tarfile.TarInfo(name[1:]), b""
            if isinstance(content, Path):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(content)
            else:
                data, time = (content.encode(), 1_600_000_000) if isinstance(content, str) else content
                entry.size, entry.mtime, entry.mode = len(data), int(time), 0o755
            archive.addfile(entry, io.BytesIO(data))
    data = packed.getvalue()
    return Layer(gzip.compress(data, 0, mtime=0), f"sha256:{hashlib.sha256(data).hexdigest()}")
