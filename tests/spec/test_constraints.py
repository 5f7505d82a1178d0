import pytest

from orchestrator.spec.constraints import with_constraints


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_file_keeps_its_encoding_and_line_ends(encoding, end):
    old = f"Lib==1.6{end}six<2  # für später{end}".encode(encoding)
    new = f"# Lib==1.6{end}six<2  # für später{end}lib<1.5{end}".encode(encoding)
    assert with_constraints(old, ["lib<1.5"]) == new
    assert with_constraints(new, ["lib<1.5"]) == new


def test_an_entry_is_commented_out_with_its_hashes():
    old = b"lib==1.6 \\\n    --hash=sha256:ab\nsix<2"
    assert with_constraints(old, ["lib<1.5"]) == b"# lib==1.6 \\\n#     --hash=sha256:ab\nsix<2\nlib<1.5\n"


def test_a_new_file_holds_the_lines_alone():
    assert with_constraints(b"", ["lib<1.5", "six<2"]) == b"lib<1.5\nsix<2\n"
