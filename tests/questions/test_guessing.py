"""The source of a release is read, and never run, to guess where its failure came in."""

import random

import pytest

from orchestrator.catalog.release_files import ReleaseFiles
from orchestrator.model.signature import Frame, Signature
from orchestrator.questions.locate.guess import Source, clues_in

CLASS = "class Table:\n    def __init__(self{}):\n        {}\n"


def source(files):
    files = files if isinstance(files, dict) else {"lib/__init__.py": files}
    return Source(ReleaseFiles(frozenset(files), lambda path: files[path].encode(), is_local=True))


@pytest.mark.parametrize(
    ("text", "frame", "before", "failing", "reworked"),
    [
        (
            "ImportError: cannot import name 'load' from 'lib'",
            None,
            "NAMES = ['load']",
            "# load is gone",
            "x = 1",
        ),
        (
            "AttributeError: module 'lib' has no attribute 'load'",
            None,
            "from a import b as load",
            "",
            "import a",
        ),
        (
            "ModuleNotFoundError: No module named 'lib.io'",
            None,
            {"lib/io.abi3.so": ""},
            {"lib/iota.py": ""},
            "",
        ),
        (
            "AttributeError: 'Table' object has no attribute 'rows'",
            None,
            CLASS.format("", "self.rows = 1"),
            CLASS.format("", "self.x.rows"),
            CLASS.format(", y", "pass"),
        ),
        (
            "TypeError: Table.__init__() got an unexpected keyword argument 'app'",
            None,
            CLASS.format(", app", "pass"),
            CLASS.format("", "pass"),
            CLASS.format(", more", "pass"),
        ),
        (
            "TypeError: load() missing 1 required positional argument: 'kind'",
            None,
            "def load(kind=1): pass",
            "def load(kind): pass",
            "def load(sort): return 1",
        ),
        (
            "ValueError: rows must be of one size",
            (2, "f"),
            "def f():\n pass",
            "def f():\n raise ValueError('rows must be of one size')",
            "def g(): raise ValueError('rows must be of the same size')",
        ),
        (
            "RuntimeError: from elsewhere",
            (2, "f"),
            "def f():\n old()",
            "def f():\n new(1).to(2)",
            "def f():\n x = 1\n return other.new(x)",
        ),
        (
            "RuntimeError: at import",
            (1, "<module>"),
            "import os",
            "from six import moves, text",
            "import os\nfrom six import moves",
        ),
    ],
)
def test_the_strongest_clue_tells_the_releases_apart_and_survives_other_changes(
    text, frame, before, failing, reworked
):
    frames = (Frame("lib/__init__.py", *frame, "lib"),) if frame else ()
    clues = clues_in(Signature("exception", text, frames=frames), "lib", source(failing))
    strongest = [one for one in clues if one.strength == max(clue.strength for clue in clues)]
    before, failing, reworked = (
        [one.look(source(code)) for one in strongest] for code in (before, failing, reworked)
    )
    assert before != failing == reworked


def test_a_wrapper_that_passes_its_arguments_on_is_no_clue():
    code = "def wrapper(*args):\n    return work(*args)\n"
    frames = [
        Frame("lib/__init__.py", 2, "wrapper", "lib"),
        *(Frame("lib/b.c", n, "f", "lib") for n in (1, 2)),
    ]
    assert clues_in(Signature("exception", "KeyError", frames=tuple(frames)), "lib", source(code)) == []


@pytest.fixture
def big(firstbad, index, tmp_path):
    """Twelve releases of 2.4 MB each. `work` goes in 1.4, and importing one leaves a trace."""
    ballast = random.Random(0).randbytes(2_400_000)
    for minor in range(12):
        code = f"open({str(tmp_path / 'imported')!r}, 'a').write('1.{minor} ')\n" + "work = 1" * (minor < 4)
        index.add("lib", f"1.{minor}", code, files={"ballast.bin": ballast})
    firstbad.write("repro.py", "from lib import work")

    def run():
        done = firstbad.json("bisect repro.py -p lib --good 1.0 --jobs 1")
        assert done["first_bad"] == "1.4"
        probed = {probe["cell"]["lib"] for probe in done["probes"]}
        assert set((tmp_path / "imported").read_text().split()) == probed
        return probed

    return run


@pytest.mark.slow
def test_with_ranges_only_the_ends_and_the_pair_are_downloaded(big, index):
    index.ranges = True
    assert big() == {"1.0", "1.3", "1.4", "1.11"}
    assert len(set(index.downloads)) == 4 and 0 < sum(index.parts) < 500_000


@pytest.mark.slow
def test_without_ranges_big_wheels_are_not_read_and_the_search_is_plain(big):
    assert "1.5" in big()
