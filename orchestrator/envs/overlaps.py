"""Find the distributions whose code another one replaces, as opencv-python-headless does that of opencv-python."""

import filecmp
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.envs.environment import STRAY_MODULES
from orchestrator.model.probe import Overlap

_CODE = re.compile(r"lib[^/]*/python[^/]*/site-packages/((\w+)(?:/.*)?(?:\.[\w-]+)?\.(?:py|so))")
_NO_CODE = re.compile(r'(?s)""".*?"""|#[^\n]*|\s+')
_NAMESPACE = re.compile(r"extend_path|declare_namespace")


def overlaps(files: Mapping[str, tuple[Path, Iterable[str]]]) -> list[Overlap]:
    """Take each distribution's folder and the paths in it, in the order in which they are installed."""
    last: dict[str, str] = {}
    contested = []
    for name, (_, paths) in files.items():
        for path in paths:
            if path in last:
                contested.append((last[path], path, path))
            last[path] = name
    # Python takes a package before a module of the same name.
    contested += [
        (name, path, package)
        for path, name in last.items()
        if path.count("/") == 3 and (package := f"{path.removesuffix('.py')}/__init__.py") in last
    ]
    found: dict[tuple[str, str], Overlap] = {}
    for name, path, used in contested:
        code, winner = _CODE.fullmatch(path), last[used]
        if not code or winner == name or (name, code[2]) in found or code[2] in STRAY_MODULES:
            continue
        own = files[name][0] / path
        if not (filecmp.cmp(own, files[winner][0] / used, shallow=False) or _only_makes_a_package(own)):
            found[name, code[2]] = Overlap(code[2], name, winner)
    return list(found.values())


def _only_makes_a_package(file: Path) -> bool:
    """Return whether a file is the `__init__.py` of a namespace, which all its distributions ship."""
    if file.name != "__init__.py":
        return False
    code = _NO_CODE.sub("", file.read_text(errors="replace"))
    return not code or bool(_NAMESPACE.search(code))
