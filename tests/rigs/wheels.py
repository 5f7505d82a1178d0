"""Tiny real wheels and source distributions, made in memory."""

import base64
import hashlib
import io
import tarfile
import zipfile
from importlib import metadata

# Builds with nothing but Python, so that no test needs setuptools from an index.
BACKEND = """\
import pathlib, runpy, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    if pathlib.Path("before_build.py").exists():
        runpy.run_path("before_build.py", {"SETTINGS": config_settings or {}})
    info = pathlib.Path("PKG-INFO").read_text()
    fields = dict(line.split(": ", 1) for line in info.splitlines() if ": " in line)
    stem = fields["Name"].replace("-", "_") + "-" + fields["Version"]
    files = {str(p.relative_to("src")): p.read_text() for p in pathlib.Path("src").rglob("*.py")}
    files[stem + ".dist-info/METADATA"] = info
    files[stem + ".dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[stem + ".dist-info/RECORD"] = "".join(p + ",,\\n" for p in [*files, stem + ".dist-info/RECORD"])
    with zipfile.ZipFile(f"{wheel_directory}/{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return stem + "-py3-none-any.whl"
"""


def core_metadata(name, version, requires=(), python=None, urls=(), extras=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    lines += [f"Project-URL: {url}" for url in urls]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {line}" for line in requires]
    return "\n".join(lines) + "\n"


def wheel(name, version, code="", *, files=None, scripts=None, tag="py3-none-any", build=None, **fields):
    """The file's name and bytes. `code` is the package's `__init__.py`."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    contents = {f"{module}/__init__.py": code, **(files or {})}
    contents[f"{info}/METADATA"] = core_metadata(name, version, **fields)
    contents[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if scripts:
        entries = "".join(f"{script} = {target}\n" for script, target in scripts.items())
        contents[f"{info}/entry_points.txt"] = f"[console_scripts]\n{entries}"
    return "-".join(filter(None, [module, version, build, f"{tag}.whl"])), _zipped(contents, info)


def repacked(name):
    """A wheel of a pure-Python distribution that is installed beside the tests, such as pytest."""
    installed = metadata.distribution(name)
    left_out = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json")
    contents = {
        str(file): file.read_binary()
        for file in installed.files
        if not str(file).startswith("..") and file.suffix != ".pyc" and file.name not in left_out
    }
    info = next(path for path in contents if path.endswith(".dist-info/METADATA")).partition("/")[0]
    return f"{info.removesuffix('.dist-info')}-py3-none-any.whl", _zipped(contents, info)


def project(name, version, code="", *, before_build=None, files=None, **fields):
    """The files of a source tree. `before_build` is Python that runs there when it is built."""
    return {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        "PKG-INFO": core_metadata(name, version, **fields),
        f"src/{name.replace('-', '_')}/__init__.py": code,
        **({"before_build.py": before_build} if before_build else {}),
        **(files or {}),
    }


def sdist(name, version, code="", **details):
    stem = f"{name.replace('-', '_')}-{version}"
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in project(name, version, code, **details).items():
            entry = tarfile.TarInfo(f"{stem}/{path}")
            entry.size, entry.mtime = len(text.encode()), 1_600_000_000
            archive.addfile(entry, io.BytesIO(text.encode()))
    return f"{stem}.tar.gz", packed.getvalue()


def _zipped(contents, info):
    contents = {path: one if isinstance(one, bytes) else one.encode() for path, one in contents.items()}
    record = "".join(
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for path, data in contents.items()
    )
    contents[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, data in contents.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return packed.getvalue()
