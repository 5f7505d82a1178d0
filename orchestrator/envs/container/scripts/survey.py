"""Describe an image's Python and packages or, given glob patterns, read files from its site-packages.

It runs on the image's Python, which may be 3.7, and imports none of the image's packages.
"""

import csv
import glob
import json
import os
import re
import site
import sys
import sysconfig
from email.parser import HeaderParser

import inside


def text_of(*parts):
    path = os.path.join(*parts)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def files_of(info):
    """Return a distribution's paths in site-packages, or just its top-level modules if it has no RECORD."""
    listed = [row[0] for row in csv.reader(text_of(info, "RECORD").splitlines()) if row]
    modules = text_of(info, "top_level.txt").split()
    return listed or [name + ending for name in modules for ending in ("", ".py")]


def needs_of(info):
    return HeaderParser().parsestr(text_of(info, "METADATA")).get_all("Requires-Dist") or []


def toolkit():
    found = re.match(r"\d+\.\d+(\.\d+)?", os.environ.get("CUDA_VERSION", ""))
    listed = re.search(r'"version"\s*:\s*"(\d+\.\d+)', text_of("/usr/local/cuda/version.json"))
    return found.group(0) if found else listed and listed.group(1)


def libraries():
    system = re.search(r'^PRETTY_NAME="?([^"\n]+)', text_of("/etc/os-release"), re.MULTILINE)
    found = {
        "cuDNN": os.environ.get("CUDNN_VERSION") or os.environ.get("NV_CUDNN_VERSION"),
        "NCCL": os.environ.get("NCCL_VERSION"),
        "cuBLAS": os.environ.get("CUBLAS_VERSION") or os.environ.get("NV_LIBCUBLAS_VERSION"),
        "system": system and system.group(1),
    }
    return {name: version for name, version in found.items() if version}


def survey():
    facts, infos = inside.facts(), inside.infos()
    # Ubuntu 20.04's sysconfig names a folder that its Python never looks in.
    folders, wanted = site.getsitepackages(), sysconfig.get_path("purelib")
    packages = wanted if wanted in folders or not folders else folders[0]
    return {
        **facts,
        "glibc": facts["libc"][1] if facts["libc"][0] == "glibc" else "",
        "needs": {name: needs_of(info) for name, info in infos.items()},
        "paths": {
            name: sorted({"/".join(path.split("/")[:2]) for path in files_of(info) if path[0] not in "./"})
            for name, info in infos.items()
        },
        "site": packages,
        "prefix": os.path.normpath(packages + "/../../.."),
        "cuda": toolkit(),
        "libraries": libraries(),
    }


def read(patterns):
    return {
        os.path.relpath(path, folder): text_of(path)
        for folder in reversed(sys.path)
        if folder.endswith("-packages")
        for pattern in patterns
        for path in glob.glob(os.path.join(glob.escape(folder), pattern), recursive=True)
    }


if __name__ == "__main__":
    with open("answer.json", "w") as answer:
        json.dump(read(sys.argv[1:]) if sys.argv[1:] else survey(), answer)
