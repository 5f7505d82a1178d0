"""Following a guide as a reader would: save its files, type its commands, and compare what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"(?ms)^(?P<fence>```+)(?P<kind>\w+)\n(?P<text>.*?)^(?P=fence)$")
ID = re.compile(r"(?<=firstbad show )[0-9a-f]{8}\b")
AUTHOR = {
    f"GIT_{who}_{what}": "reader@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


def follow(page, adapt=lambda name, text: text):
    """Yield each command of the page, the output that it shows, and how the command really ended."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ids = {}
    for block in BLOCK.finditer(page):
        if name := re.match(r"# (\w+\.\w+)\n", block["text"]):
            Path(name[1]).write_text(adapt(name[1], block["text"]))
        for step in re.split(r"(?m)^\$ ", block["text"])[1:] if block["kind"] == "console" else ():
            command, _, shown = step.partition("\n")
            typed = ID.sub(lambda found: ids[found[0]], command)
            variables = os.environ | AUTHOR | {"PATH": path}
            done = subprocess.run(["sh", "-c", typed], env=variables, capture_output=True, text=True)
            ids.update(zip(ID.findall(shown), ID.findall(done.stdout), strict=False))
            yield command, shown, done


def steady(output):
    """The words of the output, without what depends on the day, the machine or the newest releases."""
    output = re.sub(r"\b[0-9a-f]{8,10}\b|\d[\d.,:]*\d|\d|(?<=Python )\S+ on .*?\. ", "N", output)
    return re.sub(r"\S*/work/", "", output).split()


def check(page, **options):
    for command, shown, done in follow(page, **options):
        assert done.returncode in (0, 1), f"{command}\n{done.stderr}"
        assert steady(done.stdout) == steady(shown), f"{command}\n{done.stdout}\n{done.stderr}"
        if command.startswith(("firstbad bisect", "firstbad blame", "firstbad triage")):
            assert done.stdout.splitlines()[0] == shown.splitlines()[0]
