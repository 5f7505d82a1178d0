"""Make the upper folder of an overlay from a lock's files, and then check the image with that overlay on it.

It runs on the image's Python, which may be 3.7. The working folder holds `plan.json`, `site` and `prefix`.
"""

import json
import os
import stat
import sys

import layer
from survey import text_of

UPPER = os.path.abspath("upper")


def real(path):
    """Follow the links among a path's folders. A folder in the overlay would hide a link of the same name."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def hide(path):
    """Hide a path of the image, except for what the overlay has there. Return the paths that are now hidden."""
    above = UPPER + path
    if os.path.isdir(above) and os.path.isdir(path):
        return [whiteout for name in os.listdir(path) for whiteout in hide(os.path.join(path, name))]
    if os.path.lexists(above):
        return []
    folder, name = os.path.split(above)
    os.makedirs(folder, exist_ok=True)
    try:
        os.mknod(above, stat.S_IFCHR, 0)
    except OSError:
        # Lustre and GPFS may refuse a device. There Apptainer uses fuse-overlayfs, which takes this form too.
        open(os.path.join(folder, ".wh." + name), "w").close()
    return [path]


def arrange(plan):
    before = layer.fingerprints(plan["kept"])
    replaced = {real(path) for path in layer.replaced_paths(plan["added"])}
    os.mkdir(UPPER)
    for staged, place in plan["places"].items():
        for folder, _, names in os.walk(staged):
            to = UPPER + os.path.realpath(place + folder[len(staged) :])
            os.makedirs(to, exist_ok=True)
            for name in names:
                os.rename(os.path.join(folder, name), os.path.join(to, name))
    layer.compile_all([UPPER + real(path) for path in plan["sources"]])
    outermost = [path for path in replaced if not replaced.intersection(parents(path))]
    hidden = [whiteout for path in outermost for whiteout in hide(path)]
    with open("before.json", "w") as file:
        json.dump({"kept": before, "hidden": hidden}, file)


def parents(path):
    while path != os.sep:
        path = os.path.dirname(path)
        yield path


def check(plan):
    before = json.loads(text_of("before.json"))
    for path in filter(os.path.lexists, before["hidden"]):
        sys.exit(
            "The cache's file system cannot hide the image's {}. Set FIRSTBAD_CACHE to a folder on "
            "another one, or on a host with Linux 5.8 or newer.".format(path)
        )
    layer.check(plan, before["kept"])


if __name__ == "__main__":
    {"arrange": arrange, "check": check}[sys.argv[1]](json.loads(text_of("plan.json")))
