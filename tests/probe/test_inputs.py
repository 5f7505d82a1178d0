"""A probe is stamped with what it used outside its own folder, and with nothing else."""

import os
import socket
import sys

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.probe.inputs import stamp
from tests.rigs.probing import probe


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    for name in ("n.txt", "helper.py", "other.txt"):
        (folder / name).write_text("1")
        os.utime(folder / name, (0, 0))
    return folder


def inputs(tmp_path, outside, source):
    """`AT` is the folder under a name that no search of the source would find, and `FOLDER` is its plain path."""
    start = f"import os, subprocess, sys\nAT = bytes.fromhex('{bytes(outside).hex()}').decode()\n"
    result = probe(tmp_path, "python a.py", {"a.py": start + source.replace("FOLDER", str(outside))})
    assert result.outcome is Outcome.PASS, result.log
    return result.inputs


def holds(stamps):
    return all(stamp(name) == then for name, then in stamps.items())


@pytest.mark.parametrize(
    ("source", "edited"),
    [
        ("open(os.path.join(AT, 'n.txt')).read()", "n.txt"),
        ("sys.path.insert(0, AT)\nimport helper", "helper.py"),
        ("os.listdir(AT)", "new.txt"),
        ("try: open(os.path.join(AT, 'new.txt'))\nexcept OSError: pass", "new.txt"),
        ("subprocess.run(['cat', os.path.join(AT, 'n.txt')])", "n.txt"),
        ("os.path.exists('FOLDER/new.txt')", "new.txt"),
        ("os.stat(f'FOLDER/{chr(110)}.txt')", "n.txt"),
    ],
)
def test_an_edit_to_what_a_probe_used_changes_its_stamps(tmp_path, outside, source, edited):
    stamps = inputs(tmp_path, outside, source)
    assert holds(stamps)
    (outside / edited).write_text("2")
    assert not holds(stamps)


def test_outputs_routes_and_the_system_are_no_inputs(tmp_path, outside):
    source = (
        "open('FOLDER/log', 'a').write('/v1/users')\nos.system('date > FOLDER/other.txt')\nopen('/proc/stat')"
    )
    stamps = inputs(tmp_path, outside, source + "\nimport json, tempfile\ntempfile.mkstemp()")
    assert stamps.keys() <= {f"{folder}/" for folder in sys.path}  # as an editable install adds one


def test_a_file_that_changes_after_it_was_read_never_holds(tmp_path, outside):
    assert not holds(
        inputs(tmp_path, outside, "open('FOLDER/n.txt').read()\nopen('FOLDER/n.txt', 'w').write('2')")
    )


def test_a_probe_that_calls_a_service_never_holds_and_one_with_its_own_server_does(tmp_path, outside):
    call = "import socket\nsocket.create_connection({}).close()\n"
    with socket.create_server(("127.0.0.1", 0)) as service:
        assert not holds(inputs(tmp_path / "a", outside, call.format(service.getsockname())))
    own = "import socket\nown = socket.create_server(('127.0.0.1', 0))\n"
    assert holds(inputs(tmp_path / "b", outside, own + call.format("own.getsockname()")))
