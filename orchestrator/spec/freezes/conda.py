"""Read the output of `conda list` and `conda env export`, under the names that a Python index has for its packages."""

import re
from dataclasses import replace

import yaml

from orchestrator.model.errors import BadInput
from orchestrator.model.versions import cuda_build
from orchestrator.spec.freezes.draft import Draft, PackageEntry, Rank, release, unavailable
from orchestrator.spec.freezes.pip_lines import read_requirement
from orchestrator.spec.requirements import NAME, package_name, remote_requirement
from orchestrator.spec.well_known import WELL_KNOWN

CONDA_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"

_EXPORTED = re.compile(
    rf"(?:(?P<channel>\S+)::)?(?P<name>{CONDA_NAME})==?(?P<version>\d[\w.+!]*)=(?P<build>[\w.+<>]+)"
)
_EXPLICIT = re.compile(
    rf"(?P<channel>\w+://\S+)/(?P<name>{CONDA_NAME})-(?P<version>[^-/]+)-(?P<build>[^-/]+?)\.(?:conda|tar\.bz2)(?:#\S+)?"
)
_WANTED = re.compile(
    rf"(?:(?P<channel>\S+)::)?(?P<name>{CONDA_NAME})"
    r"(?:(?P<version>[<>=!~\s].*?)(?:(?<=[\d*])[= ](?P<build>[\w.*+]+))?)?"
)
_KEYS = "name|channels|dependencies|variables|prefix"
_DOCUMENT = re.compile(rf"^(?:(?:{_KEYS}):.*\n(?:(?:[ \t#].*|-(?: .*)?|)\n)*)+", re.MULTILINE)

_RENAMED = {
    "brotli-python": "brotli",
    "dask-core": "dask",
    "docker-py": "docker",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "numpy-base": "numpy",
    "py-xgboost": "xgboost",
    "pyarrow-core": "pyarrow",
    "pyg": "torch-geometric",
    "pyqt": "pyqt5",
    "pytables": "tables",
    "python-blosc": "blosc",
    "python-build": "build",
    "python-duckdb": "duckdb",
    "python-fastjsonschema": "fastjsonschema",
    "python-flatbuffers": "flatbuffers",
    "python-graphviz": "graphviz",
    "python-kaleido": "kaleido",
    "python-lmdb": "lmdb",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
    "pytorch": "torch",
    "pytorch-cluster": "torch-cluster",
    "pytorch-scatter": "torch-scatter",
    "pytorch-sparse": "torch-sparse",
    "pytorch_geometric": "torch-geometric",
    "redis-py": "redis",
    "seaborn-base": "seaborn",
    "tensorflow-base": "tensorflow",
    "torchtriton": "triton",
}

# Built for one Python, yet part of conda's own machinery or a wrapper round another package.
_CONDA_ONLY = re.compile(
    r"_.*|(?:ana)?conda(?:-.*)?|(?:lib)?mamba(?:py)?|menuinst|cpython|python[_-](?:abi|gil)|mkl[_-].*"
    r"|pytorch-(?:cpu|gpu|cuda|mutex)|lib(?:opencv|boost.*|torch|xgboost)|.*-(?:with-\w+|mutex)"
)

_PUBLIC_CHANNEL = re.compile(
    r"(?:\w+://[^/]+/(?:[\w.-]+/)*?)?(?:(?:no)?defaults|(?:pkgs/)?(?:main|free|r)|anaconda|conda-forge|bioconda"
    r"|pytorch(?:-\w+)?|nvidia|rapidsai|pyg|huggingface|xformers|fastai|intel|pypi)(?:/.*)?"
)

# Consulted only where there is no build string to tell.
_NATIVE = re.compile(
    r"lib(?!rosa$|cst$|rt$|tmux$|sass$|pysal$).*"
    r"|cuda(?!-(?:python|bindings|core|pathfinder)$)(?:-.*|toolkit.*)?|cudnn|nccl|nsight.*|cpuonly|magma.*"
    r"|(?:xorg|xcb|aws|azure-core|fonts?|qt[56]?|gst|ld_impl|sysroot|kernel-headers|r|m2w64|vc14)[-_].*"
    r"|(?:gcc|gxx|gfortran|binutils|clang|clangxx)(?:[-_].*)?|.*-(?:openmp|cpp|compiler|devel)|compilers"
    r"|alsa-lib|aom|attr|blas|blosc|brotli-bin|bzip2|c-ares|c-blosc2|ca-certificates|cairo|cmake|curl|dav1d"
    r"|dbus|expat|ffmpeg|fmt|fontconfig|freetype|fribidi|gettext|gflags|giflib|git|glib(?:-tools)?|glog|gmp"
    r"|gnutls|graphite2|graphviz|gstreamer|harfbuzz|hdf[45]|icu|jpeg|keyutils|krb5|lame|lcms2|lerc|lz4-c|lzo"
    r"|make|mkl|mpc|mpfr|mpi|mpich|ncurses|nettle|ninja(?:-base)?|nodejs|nomkl|nspr|nss|ocl-icd|openblas"
    r"|openh264|openjpeg|openldap|openmpi|openssl|orc|pandoc|pango|pcre2?|perl|pixman|pkg-config|pthread-stubs"
    r"|qhull|qt|re2|readline|reproc|rust|sleef|snappy|sqlite|svt-av1|tbb|tk|tzdata|ucrt|ucx|vc|vs20\w+|wayland"
    r"|x26[45]|xxhash|xz(?:-.*)?|yaml|zeromq|zlib(?:-ng)?|zstd"
)


def add_package(name: str, version: str, build: str, draft: Draft, channel: str | None = "") -> None:
    """Add a package that is installed in a conda environment to the draft.

    `build` may be empty. `channel` is None if it may be a private one.
    """
    if name == "python":
        draft.add(PackageEntry(name, version, rank=Rank.CONDA))
        return
    by_pip = build.startswith("pypi") or build in ("<pip>", "dev_0")
    known = name if by_pip else index_name(name, build)
    if known is None:
        return
    if not re.fullmatch(NAME, known):
        draft.note_unused(f"{name} {version} {build}")
    elif build == "dev_0":
        draft.add(unavailable(known, "an editable install"))
    elif known in ("opencv", "py-opencv"):
        draft.add(
            unavailable(
                "opencv-python", f"conda's {version} is numbered differently on an index", private=False
            )
        )
    elif not (by_pip or known in WELL_KNOWN or channel is None or is_public(channel)):
        draft.add(unavailable(known, f"installed from the conda channel {channel}"))
    elif not (by_pip or known in WELL_KNOWN or (build and channel is not None)):
        # Nothing shows that it is a Python package, let alone the index's one of that name.
        draft.add_doubtful(release(known, version, Rank.CONDA), f"{name} {version}")
    else:
        entry = release(known, version, Rank.PIP if by_pip else Rank.CONDA)
        draft.add(replace(entry, cuda=_torch_build(build)) if name == "pytorch" else entry)


def read_exported(line: str, draft: Draft, channel: str | None = "") -> bool:
    """Read a line of `conda list --export` or `--explicit`, and say whether it was one."""
    found = _EXPORTED.fullmatch(line) or _EXPLICIT.fullmatch(line)
    if found:
        add_package(found["name"], found["version"], found["build"], draft, found["channel"] or channel)
    return bool(found)


def take_environment_files(text: str, draft: Draft) -> str:
    """Read what `conda env export` wrote, or an environment.yml, and return the rest of the text."""

    def take(document: re.Match[str]) -> str:
        if not re.search(r"^dependencies:", document[0], re.MULTILINE):
            return document[0]
        try:
            # The base loader keeps 3.10 and 0123 as they were written.
            _read_environment(yaml.load(document[0].expandtabs(2), yaml.BaseLoader), draft)
        except (yaml.YAMLError, RecursionError) as error:
            problem = getattr(error, "problem", "it is not YAML")
            raise BadInput(f"This conda environment is damaged ({problem}). Export it again.") from None
        return ""

    return _DOCUMENT.sub(take, re.sub(r"(?m)^.*\bdependencies: +- .*", _unflatten, text) + "\n")


def _unflatten(line: re.Match[str]) -> str:
    text = re.sub(r" (?=- )", "\n", line[0])
    text = re.sub(rf" (?=(?:{_KEYS}):)", "\n", text)
    return re.sub(r"(?m)^variables:.*", lambda rest: re.sub(r" (?=\w+: )", "\n  ", rest[0]), text)


def _read_environment(document: dict[str, object], draft: Draft) -> None:
    listed = document.get("dependencies")
    items = listed if isinstance(listed, list) else [listed]
    # Nobody asks for these by hand, so they show that conda listed all that it installed.
    exported = any(re.match(r"(?:\S+::)?(?:ca-certificates|ncurses|tk)=", str(item)) for item in items)
    draft.formats.append("conda env export" if exported else "conda environment file")
    draft.claims_complete |= exported
    channels = document.get("channels")
    channel = "" if not isinstance(channels, list) or all(is_public(str(name)) for name in channels) else None
    under_pip = False
    for item in items:
        if isinstance(item, dict) and list(item) == ["pip"] and not isinstance(item["pip"], dict):
            # In a paste that lost its indentation, pip's list follows as siblings.
            under_pip = not item["pip"]
            for line in item["pip"] if isinstance(item["pip"], list) else [item["pip"]]:
                if line and not read_requirement(str(line), draft):
                    draft.note_unused(str(line))
        elif not isinstance(item, str) or not (
            read_requirement(item, draft) if under_pip else _read_wanted(item, exported, channel, draft)
        ):
            draft.has_gaps = True
            draft.note_unused(str(item))
    variables = document.get("variables") or {}
    if isinstance(variables, dict) and all(isinstance(value, str) for value in variables.values()):
        draft.variables |= variables
    else:
        draft.note_unused("variables: not a list of names with values")


def _read_wanted(text: str, exported: bool, channel: str | None, draft: Draft) -> bool:
    if read_exported(text, draft, channel):
        return True
    found = _WANTED.fullmatch(text)
    if not found:
        return False
    name, wanted = found["name"], (found["version"] or "").replace(" ", "")
    version = wanted.lstrip("=")
    plain = re.fullmatch(r"\d[\w.+!]*", version)
    if name == "pytorch" and (build := _torch_build(found["build"] or "")):
        draft.cudas.append((Rank.PIP, build))
    if name == "cpuonly" or (name == "pytorch-cuda" and plain):
        draft.cudas.append((Rank.CONDA, cuda_build(version) if name == "pytorch-cuda" else "cpu"))
    elif name == "python":
        return draft.add_python(version, Rank.CONDA) or not version
    elif plain and (exported or wanted.startswith("==") or version.count(".") >= 2):
        add_package(name, version, "", draft, found["channel"] or channel)
    elif known := index_name(name, ""):
        # To conda, `numpy=1.24` is any 1.24 release.
        specifier = f"=={version.rstrip('.*')}.*" if version[:1].isdigit() else wanted
        try:
            loose = remote_requirement(known + specifier)
        except ValueError:
            return False
        draft.add_doubtful(PackageEntry(package_name(known), loose=loose), text)
    return True


def _torch_build(build: str) -> str | None:
    """Return torch's build from a build string such as `py3.10_cuda12.1_cudnn8.9.2_0` or `cpu_py312`."""
    if found := re.search(r"cuda(\d+(?:\.\d+)*)", build):
        return cuda_build(found[1])
    return "cpu" if "cpu" in build else None


def index_name(name: str, build: str) -> str | None:
    """Return the name on an index, or None if the package is not a Python distribution."""
    name = name.lower()
    native = not re.search(r"py(?:\d|h|_|$)", build) if build else _NATIVE.fullmatch(name)
    if _CONDA_ONLY.fullmatch(name) or (native and name != "pytorch"):
        return None
    return _RENAMED.get(name, name)


def is_public(channel: str) -> bool:
    """Return whether a channel is one whose Python packages are those of the default index. conda omits its own."""
    return not channel or bool(_PUBLIC_CHANNEL.fullmatch(channel.lower()))
