"""Run before and after layer.Dockerfile copies a lock's files into an image. `overlay.py` shares the steps.

It runs on the image's Python, which may be 3.7, and reads `plan.json` from its own folder.
"""

import compileall
import json
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec

import inside
from survey import files_of, text_of

HERE = os.path.dirname(os.path.abspath(__file__))
BEFORE = os.path.join(HERE, "before.json")


def fingerprints(names):
    """Return, for each distribution, where its modules are imported from and its files' sizes and times."""
    infos, found = inside.infos(), {}
    for name in names:
        files = files_of(infos[name]) if name in infos else []
        marks = found[name] = {}
        for module in sorted({path.split("/")[0] for path in files if path.count("/__init__.py")} | {name}):
            spec = find_spec(module) if module.isidentifier() else None
            marks[module] = spec and spec.origin
        for relative in files:
            path = os.path.join(os.path.dirname(infos[name]), relative)
            if os.path.isfile(path) and not path.endswith(".pyc"):
                marks[relative] = [os.path.getsize(path), os.path.getmtime(path)]
    return found


def replaced_paths(names):
    """Return the image's files of these distributions, and the folders that would be left empty without them."""
    found = set()
    for info in (info for name, info in inside.infos().items() if name in names):
        site = os.path.dirname(info)
        paths = {os.path.normpath(os.path.join(site, path)) for path in files_of(info)}
        found.update(filter(os.path.lexists, [*paths, info]))
        # A folder that stayed behind could still be imported, as a namespace package.
        for folder in sorted({os.path.dirname(path) for path in paths}, reverse=True):
            while folder.startswith(site + os.sep) and os.path.isdir(folder):
                entries = set(os.listdir(folder)) - {"__pycache__"}
                if not found.issuperset(os.path.join(folder, entry) for entry in entries):
                    break
                found.add(folder)
                folder = os.path.dirname(folder)
    return found


def check(plan, earlier):
    """Exit with an error if a kept distribution is not as it was. Otherwise list what is installed."""
    now = fingerprints(plan["kept"])
    for name, marks in earlier.items():
        for path in marks:
            if now[name].get(path) != marks[path]:
                sys.exit("firstbad: touched " + json.dumps([name, path]))
    print("firstbad: holds " + json.dumps(inside.distributions()), flush=True)


def compile_all(sources):
    """Compile now, because containers are thrown away and every probe would compile again."""
    compile_one = partial(compileall.compile_file, quiet=2)
    try:
        with ProcessPoolExecutor(min(16, 1 + len(sources) // 200)) as pool:
            list(pool.map(compile_one, sources, chunksize=50))
    except (OSError, ImportError, NotImplementedError):
        list(map(compile_one, sources))


def before(plan):
    with open(BEFORE, "w") as file:
        json.dump(fingerprints(plan["kept"]), file)
    for path in replaced_paths(plan["added"]):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.remove(path)


def after(plan):
    check(plan, json.loads(text_of(BEFORE)))
    compile_all(plan["sources"])
    shutil.rmtree(HERE)


if __name__ == "__main__":
    {"before": before, "after": after}[sys.argv[1]](json.loads(text_of(HERE, "plan.json")))
