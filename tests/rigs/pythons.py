"""Copies of this machine's Pythons: on a mirror that uv downloads from, and as an environment module has them."""

import io
import json
import os
import platform
import re
import subprocess
import tarfile
import threading
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.catalog import interpreters
from tests.rigs.needs import need, unavailable

RELEASES = "https://github.com/astral-sh/python-build-standalone/releases/download"
"""uv puts the mirror's address in place of this one."""
_UNUSED = re.compile(r"/(tests?|(site|dist)-packages|idlelib|ensurepip|lib2to3|config-[^/]*|__pycache__)/")


@cache
def installed(minor):
    programs = (Path(folder, f"python{minor}") for folder in interpreters.search_folders())
    if program := next(filter(Path.exists, programs), None):
        return interpreters.describe(str(program.resolve()))
    with TemporaryDirectory() as folder:
        found = [one for one in interpreters.installed(Path(folder)) if one.minor == minor]
    return found[0] if found else unavailable(f"needs Python {minor}")


class Mirror:
    """A mirror on loopback with one Python. `variables` point uv at it, and at a list of just that download."""

    def __init__(self, python):
        self.downloads = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mirror = self
        root = f"http://127.0.0.1:{self._server.server_port}"
        name = f"/20240101/cpython-{python.version}.tar.gz"
        listed = {
            **dict(zip(("major", "minor", "patch"), map(int, python.version.split(".")), strict=True)),
            "name": "cpython",
            "os": "linux",
            "libc": "gnu",
            "prerelease": "",
            "variant": None,
            "arch": {"family": platform.machine(), "variant": None},
            "url": RELEASES + name,
            "sha256": None,
        }
        self.files = {name: partial(_archive, python), "/list.json": json.dumps({"only": listed}).encode}
        self.variables = {
            "UV_PYTHON_DOWNLOADS": "automatic",
            "UV_PYTHON_INSTALL_MIRROR": root,
            "UV_PYTHON_DOWNLOADS_JSON_URL": f"{root}/list.json",
        }
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def from_a_module(folder):
    """Build a Python that, as a module's does, loads a library that only LD_LIBRARY_PATH leads to.

    Return the program and the library's folder. It is a small program around the libpython of an installed Python.
    """
    need("cc")
    asked = "import sysconfig as s; print(*map(s.get_config_var, ['LIBDIR', 'INSTSONAME', 'LIBDEST']))"
    for minor in ("3.10", "3.9"):
        libraries, name, standard = subprocess.check_output(
            [installed(minor).path, "-c", asked], text=True
        ).split()
        if ".so" in name and Path(libraries, name).exists():
            break
    else:
        unavailable("needs a Python with a shared libpython")
    for part in ("bin", "lib", "module"):
        (folder / part).mkdir(parents=True)
    (folder / "lib" / f"python{minor}").symlink_to(standard)
    start = "int Py_BytesMain(int, char **); int start(int n, char **v) { return Py_BytesMain(n, v); }"
    main = "int start(int, char **); int main(int n, char **v) { return start(n, v); }"
    program, module = folder / "bin" / f"python{minor}", folder / "module"
    linked = [f"-L{libraries}", f"-l:{name}", f"-Wl,-rpath,{libraries}"]
    for source, options in [
        (start, ["-shared", "-fPIC", *linked, "-o", module / "libstart.so"]),
        (main, [f"-L{module}", "-lstart", "-o", program]),
    ]:
        subprocess.run(["cc", "-x", "c", "-", *options], input=source, text=True, check=True)
    return program, module


@cache
def _archive(python):
    """Pack a Python as python-build-standalone does. Its program still finds libpython where it was built."""
    asked = "import sysconfig; print(sysconfig.get_path('stdlib'))"
    standard = Path(subprocess.check_output([python.path, "-I", "-c", asked], text=True).strip())
    files = {f"bin/python{python.minor}": Path(python.path)}
    for folder, names, _ in os.walk(standard):
        names[:] = [name for name in names if not _UNUSED.search(f"/{name}/")]
        for path in filter(Path.is_file, Path(folder).iterdir()):
            files[f"lib/python{python.minor}/{path.relative_to(standard)}"] = path
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0, dereference=True) as archive:
        for name, path in files.items():
            archive.add(path, f"python/{name}")
        link = tarfile.TarInfo("python/bin/python3")
        link.type, link.linkname = tarfile.SYMTYPE, f"python{python.minor}"
        archive.addfile(link)
    return packed.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server.mirror
        body = mirror.files.get(self.path, bytes)()
        mirror.downloads += self.path.endswith(".tar.gz")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
