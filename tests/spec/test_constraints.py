import pytest

from orchestrator.spec.pins import with_constraints


def added(data, lines):
    return with_constraints(data, lines, "3.11.7", lambda name: ["cd"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_file_keeps_its_encoding_and_line_ends(encoding, end):
    old = f"Lib==1.6{end}six<2  # für später{end}".encode(encoding)
    new = f"# Lib==1.6{end}six<2  # für später{end}lib<1.5{end}".encode(encoding)
    assert added(old, ["lib<1.5"]) == new
    assert added(new, ["lib<1.5"]) == new


def test_an_entry_is_commented_out_with_its_hashes():
    old = b"lib==1.6 \\\n    --hash=sha256:ab\nsix<2"
    assert (
        added(old, ["lib<1.5"])
        == b"# lib==1.6 \\\n#     --hash=sha256:ab\nsix<2\nlib<1.5 \\\n    --hash=sha256:cd\n"
    )


def test_lines_for_other_platforms_and_mixed_line_ends_stay():
    old = b"lib==1.7 ; sys_platform == 'win32'\r\nlib==1.6 ; sys_platform != 'win32'\nsix<2\r\n"
    new = old.replace(b"lib==1.6", b"# lib==1.6") + b'lib==1.4 ; sys_platform == "linux"\r\n'
    assert added(old, ["lib==1.4"]) == new == added(new, ["lib==1.4"])


def test_a_new_file_holds_the_lines_alone():
    assert added(b"", ["lib<1.5", "six<2"]) == b"lib<1.5\nsix<2\n"
