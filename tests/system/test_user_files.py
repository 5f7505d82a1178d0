import os

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.system.user_files import UserFiles, why_not_writable


@pytest.mark.parametrize("may_give_away", [True, False])
def test_a_file_keeps_its_link_mode_owner_and_group(tmp_path, monkeypatch, may_give_away):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o664)
    link.symlink_to("real")
    owner = (os.getuid() or 1234, os.getgid() if os.getuid() else 2345)
    os.chown(real, *owner)

    def refuse(*_):
        raise PermissionError

    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    assert UserFiles([link]).write({link: b"new"}) == [link]
    status = real.stat()
    assert (real.read_text(), status.st_uid, status.st_gid, status.st_mode & 0o777) == ("new", *owner, 0o664)
    assert link.is_symlink() and sorted(tmp_path.iterdir()) == [link, real]


def test_one_read_only_file_stops_the_whole_write(tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]
    for path in paths:
        path.write_text("old")
    files = UserFiles(paths)
    paths[1].chmod(0o444)
    with pytest.raises(BadInput, match="second is read-only"):
        files.write(dict.fromkeys(paths, b"new"))
    assert [path.read_text() for path in paths] == ["old", "old"]


def test_a_pipe_is_never_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(BadInput, match="not an ordinary file"):
        UserFiles([pipe]).write({pipe: b"new"})
    assert pipe.is_fifo()


def test_a_linked_folder_and_a_submodule_are_outside_the_project(tmp_path):
    project = tmp_path / "project"
    for folder in (tmp_path / "shared", project / ".git", project / "own", project / "vendor/.git"):
        folder.mkdir(parents=True)
    (project / "linked").symlink_to(tmp_path / "shared")
    reasons = [why_not_writable(project / name / "pins.txt", project) for name in ("own", "linked", "vendor")]
    assert reasons == ["", "lies outside the project", "lies outside the project"]
