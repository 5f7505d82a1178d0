"""Find a Python's version, platform and installed distributions.

This module also runs in images, so it has to work on Python 3.7.
"""

from __future__ import annotations

import os
import platform
import re
import sys


def infos() -> dict[str, str]:
    """Return the path of each distribution's metadata."""
    return {name: path for name, (path, _) in installed().items()}


def distributions(folders: list[str] | None = None) -> dict[str, str]:
    return {name: version for name, (_, version) in installed(folders).items()}


def installed(folders: list[str] | None = None) -> dict[str, tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    for folder in folders or sys.path:
        for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if entry.endswith((".dist-info", ".egg-info")) or entry == "EGG-INFO":
                path = os.path.join(folder, entry)
                fields = header(path)
                if "Name" in fields and "Version" in fields:
                    found.setdefault(
                        re.sub(r"[-_.]+", "-", fields["Name"]).lower(), (path, fields["Version"])
                    )
    return found


def header(info: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for path in (os.path.join(info, "METADATA"), os.path.join(info, "PKG-INFO"), info):
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as lines:
                for line in lines:
                    key, _, value = line.partition(":")
                    fields.setdefault(key, value.strip())
                    if "Name" in fields and "Version" in fields:
                        return fields
    return fields


def facts() -> dict[str, object]:
    return {
        "path": sys.executable,
        "version": platform.python_version(),
        "build": sys.version,
        "machine": platform.machine(),
        "libc": platform.libc_ver(),
        "distributions": distributions(),
    }
