"""What a rig needs of the machine."""

import os
import shutil

import pytest


def need(*programs, root=False):
    """Skip without them; but fail in CI, which installs them all."""
    lacking = [
        name for name in programs if not shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    ]
    lacking += ["root"] * (root and os.geteuid() != 0)
    if lacking:
        unavailable(f"needs {', '.join(lacking)}")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
