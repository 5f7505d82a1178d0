"""These functions take from a path the part that depends on where a probe ran."""

import re

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_WORK = re.compile(r".*/firstbad-probe-[^/]+/work(?:/|$)")
_HOME = re.compile(r".*/firstbad-probe-[^/]+/home(?=/|$)")
_TEMP = re.compile(r"(?:.*/firstbad-probe-[^/]+/tmp|/tmp|/var/tmp|/dev/shm)(?:/|$)")
_STANDARD = re.compile(r".*/lib(?:64)?/python\d\.\d+t?/")
_SYSTEM = re.compile(r"/(?:home|root|usr|opt|var|private|Users|mnt|proc|run|scratch|workspace)/")


def frame_path(path: str) -> str:
    """Return the path relative to site-packages or to the working folder, if it lies in one of them."""
    found = _INSTALLED.match(path) or _WORK.match(path)
    return (path[found.end() :] if found else path).removeprefix("./")


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.match(path))


def is_own(path: str) -> bool:
    """Return whether this is the reproducer's code, which stays the same while the versions change."""
    return not (is_installed(path) or _STANDARD.match(path) or path.startswith("<frozen"))


def is_in_work(path: str) -> bool:
    return is_own(path) and (bool(_WORK.match(path)) or not path.startswith(("/", "<")))


def stable_path(path: str) -> str:
    """Return what a message may keep of an absolute path. Routes such as /v1/users are left alone."""
    if found := _INSTALLED.match(path) or _WORK.match(path) or _STANDARD.match(path):
        return path[found.end() :] or "."
    if found := _HOME.match(path):
        return "~" + path[found.end() :]
    name = path.rstrip("/").rpartition("/")[2]
    if found := _TEMP.match(path):
        # The first name under a temporary folder is the random one.
        if "/" in path[found.end() :].rstrip("/"):
            return f"<tmp>/{name}"
        return "<tmp>" + ("." + name.rpartition(".")[2] if "." in name else "")
    if _SYSTEM.match(path) or ("." in name and path.count("/") > 1):
        return f"<path>/{name}"
    return path
