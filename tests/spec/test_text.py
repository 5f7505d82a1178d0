import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.errors import BadInput
from orchestrator.spec.text import read_text


def through_pipe(data):
    reader, writer = os.pipe()
    os.write(writer, data)
    os.close(writer)
    try:
        return read_text(Path(f"/dev/fd/{reader}"))
    finally:
        os.close(reader)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_text(tmp_path, encoding, end):
    path = tmp_path / "my frëeze.txt"
    path.write_bytes(f"a==1{end}# café{end}".encode(encoding))
    assert read_text(path) == "a==1\n# café\n"


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "good.txt").touch()
    with pytest.raises(BadInput, match=r"god.txt does not exist. Did you mean good.txt\?"):
        read_text(tmp_path / "god.txt")


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="is a folder"):
        read_text(tmp_path)


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n", b"caf\xe9 au lait", b"text with\0a null"])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(BadInput, match="save it as UTF-8"):
        through_pipe(data)


def test_the_limit_is_exact_and_stops_an_endless_file(tmp_path):
    (tmp_path / "ten").write_text("x" * 10)
    assert read_text(tmp_path / "ten", 10) == "x" * 10
    for path in (tmp_path / "ten", Path("/dev/zero")):
        with pytest.raises(BadInput, match="limit of 9 bytes"):
            read_text(path, 9)


@settings(max_examples=50, deadline=None)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), st.sampled_from(["utf-8-sig", "utf-16"])
)
def test_text_survives_a_pipe(text, encoding):
    assert through_pipe(text.encode(encoding)) == text


@settings(max_examples=50, deadline=None)
@given(st.binary())
def test_any_bytes_are_clean_text_or_bad_input(data):
    try:
        text = through_pipe(data)
    except BadInput:
        return
    assert "\r" not in text and "\0" not in text
