"""Locks that uv writes are read even where they fall short of the standard."""

import pytest

from orchestrator.model.errors import Trouble
from orchestrator.resolve import pylock

HEADER = 'lock-version = "1.0"\ncreated-by = "uv"\n'
PACKAGE = f'{HEADER}[[packages]]\nname = "old-lib"\nversion = "1.0.post1"\n'


@pytest.mark.parametrize("name", ["old_lib-1.0.post1.tar.bz2", "Old.Lib-1.0-1.tar.gz"])
def test_an_sdist_with_an_old_style_name_and_no_hash_keeps_its_name(name):
    for fields in (
        f'url = "http://index.invalid/{name}"',
        f'name = "{name}", url = "http://index.invalid/7"',
    ):
        (package,) = pylock.read(f"{PACKAGE}sdist = {{ {fields}, hashes = {{}} }}")
        assert (package.sdist.filename, package.sdist.hashes["sha256"]) == (name, "")


def test_a_lock_may_be_empty():
    assert pylock.read(HEADER) == []


def test_a_lock_in_a_newer_format_is_an_error_and_not_a_verdict():
    with pytest.raises(Trouble, match="version 2.0 is not supported"):
        pylock.read(HEADER.replace("1.0", "2.0"))
