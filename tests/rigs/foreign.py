"""Somebody else's files, planted where firstbad works."""

import json
import os
import random
import stat

LONG_AGO = 10**9
PLAUSIBLE = (
    *("notes.txt", ".hidden", "thesis/conda-meta/history", "cat.png", "epoch3.pt", "a/b/c/deep.txt"),
    *("mylib-1.0-py3-none-any.whl", "trash-old/letter", "office.json", "office.lock", "office/plan", "cache"),
    *(
        "model-v2/weights",
        "wheels-v2/mine.whl",
        "shop/item.json",
        "bytecode/mine.pyc",
        "run.owner",
        "run/log",
    ),
    *("firstbad-notes/todo", "firstbad-probe-mine.owner", "firstbad-probe-mine/work/a", ".new-mine/draft"),
)
CONTENTS = ("mine", "", "{}", "[]", json.dumps({"size": 3}), json.dumps({"files": ["notes.txt"]}))


class ForeignFiles:
    def __init__(self, outside, seed):
        """Links lead to `outside`."""
        self._random = random.Random(seed)
        self._outside = outside
        self._planted = {}
        self.write(outside / "folder/inner/precious", "mine")
        self.write(outside / "file", "mine")
        for folder in (outside / "folder", outside / "folder/inner"):
            folder.chmod(0o755)
            self._keep(folder)

    def plant(self, folder):
        """Add files with plausible names and with names like ours, links, and read-only things."""
        hexes = {length: self._random.randbytes(length // 2).hex() for length in (12, 16, 24, 32, 64)}
        like_ours = [f"{hexes[16]}-0", f"lib-1.0-{hexes[16]}", f"trash-{hexes[16]}", *hexes.values()]
        inside = ("item.json", "files/lib/a.py", "venv/pyvenv.cfg", "complete")
        names = [*PLAUSIBLE, *(f"{name}/{self._random.choice(inside)}" for name in like_ours)]
        for name in (*names, f"{hexes[12]}.txt", f"{hexes[12]}.log.gz", f"{hexes[16]}.lock"):
            self.write(folder / name, self._random.choice(CONTENTS))
        self.write(folder / f"{hexes[16]}.json", json.dumps({"rent": 900}))
        for target in ("folder", "file", "nowhere"):
            token = self._random.randbytes(16).hex()
            for name in (f"link-to-{target}", token, f"{token[:16]}-0", f"trash-{token[:16]}"):
                self.link(folder / name, self._outside / target)
        self.write(folder / "read-only/kept", "mine")
        (folder / "read-only").chmod(0o555)
        self._keep(folder / "read-only")

    def write(self, path, text):
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o644 if path.name == "cache" else self._random.choice((0o644, 0o444, 0o755)))
            self._keep(path)
            os.utime(path.parent, (LONG_AGO, LONG_AGO))

    def link(self, path, target):
        if not os.path.lexists(path):
            path.symlink_to(target)
            self._keep(path)

    def changed(self):
        added = set(self._outside.rglob("*")) - self._planted.keys()
        return [*added, *(path for path, state in self._planted.items() if _state(path) != state)]

    def _keep(self, path):
        os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)
        self._planted[path] = _state(path)


def _state(path):
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    content = path.readlink() if path.is_symlink() else path.read_bytes()
    return status.st_mode, status.st_ino, status.st_mtime_ns, content
