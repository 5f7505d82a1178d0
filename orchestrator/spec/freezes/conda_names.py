"""Map conda package names to their names on a Python package index."""

import re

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
