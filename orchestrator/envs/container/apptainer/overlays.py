"""Put a lock's packages in a folder that Apptainer lays over the image, read-only.

The folder is written directly. An overlay that is mounted for writing would need root's rights in the image, and
cannot be on NFS, Lustre or GPFS.
"""

import json
import shutil
from pathlib import Path

from orchestrator.envs.container import running
from orchestrator.envs.container.engine import CONTROL, BuildFailed, Command, ImagePython, Layer
from orchestrator.system import folders
from orchestrator.system.watch import Watch

BELOW = "below"
"""This link in an overlay's folder leads to the folder of its base image."""
OVERLAY = "overlay"
LIMIT = 3600.0


def build(folder: Path, base: ImagePython, layer: Layer, watch: Watch) -> str:
    """Fill the overlay's folder, and return what the check of the result printed."""
    with folders.scratch("firstbad-layer-", inside=folder) as scratch:
        for path, content in layer.files.items():
            watch.check()
            (to := scratch / path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                to.write_bytes(content)
                to.chmod(0o755)
            else:
                shutil.copy2(content, to)  # not a link, through which a venv's probe could edit it
        plan = {**layer.plan, "places": {"site": layer.site, "prefix": layer.prefix}}
        (scratch / "plan.json").write_text(json.dumps(plan))
        _step("arrange", base, scratch, watch)
        (folder / OVERLAY).mkdir()
        (scratch / "upper").rename(folder / OVERLAY / "upper")
        (folder / BELOW).symlink_to(Path("..", "..", *Path(base.image).parts[-2:]))
        layered = ImagePython(base.engine, str(folder), base.python, entrypoint=False)
        return _step("check", layered, scratch, watch)


def _step(name: str, start: ImagePython, scratch: Path, watch: Watch) -> str:
    command = Command(["python", "-s", "-B", f"{CONTROL}/overlay.py", name], scratch, scratch)
    code, printed = running.capture(start, command, watch, LIMIT)
    if code:
        raise BuildFailed(f"exit code {code}", printed)
    return printed
