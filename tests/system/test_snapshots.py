import os

from orchestrator.system import snapshots
from orchestrator.system.snapshots import Snapshots


def test_a_large_project_is_read_again_only_after_an_edit_however_well_hidden(tmp_path, monkeypatch):
    files = {f"{number}.py": tmp_path / f"{number}.py" for number in range(snapshots.MANY_FILES + 1)}
    for path in files.values():
        path.write_text("x = 1")
    read, file_hash = [], snapshots.file_hash
    monkeypatch.setattr(snapshots, "file_hash", lambda path: read.append(path) or file_hash(path))

    def add():
        read.clear()
        return Snapshots(tmp_path / "cache").add(files), bool(read)

    first, _ = add()
    assert add() == (first, True), "Files that have just been written are always read."
    monkeypatch.setattr(snapshots, "_SETTLED", 0)
    assert [add(), add()] == [(first, True), (first, False)]

    before = files["7.py"].stat()
    files["7.py"].write_text("x = 2")
    os.utime(files["7.py"], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (Snapshots(tmp_path / "cache").path(add()[0]) / "7.py").read_text() == "x = 2"
