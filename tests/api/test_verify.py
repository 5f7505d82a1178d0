"""From an answer to the fix: `verify`, `shell` on the user's own files, and what `show` says of a removed name."""

import re
import shutil
from pathlib import Path

import pytest

from orchestrator.model.signature import Signature
from orchestrator.questions.core import removals
from tests.rigs.repositories import project

OLD = """
import warnings
def old():
    warnings.warn("old is deprecated. Use {}.".format("new"), DeprecationWarning, stacklevel=2)
"""
SUITE = """
import unittest, app
class A(unittest.TestCase):
    def test_always_failing(self): self.fail()
    def test_work(self): app.work()
"""
MENDED = "import lib\ndef work():\n    (getattr(lib, 'new', None) or lib.old)()\n"


@pytest.fixture
def renamed(index):
    index.add("lib", "1.0", OLD, uploaded="2020-01-01")
    index.add("lib", "2.0", "def new():\n    pass\n", uploaded="2021-01-01")


@pytest.mark.slow
def test_a_script_is_verified_once_it_suits_both_sides(firstbad, renamed):
    script = firstbad.write("cases/r.py", "import lib\nlib.old()\n")
    found = firstbad.json("bisect cases/r.py -p lib --good 1.0")["id"]
    shown = firstbad("show", found).out
    assert "-def old():" in shown and "+def new():" in shown
    assert f"after a fix  firstbad verify {found[:8]}" in shown
    assert "lib 1.0 warns: old is deprecated. Use new." in shown

    done = firstbad.json("verify", found, code=1)
    assert (done["good"]["outcome"], done["bad"]["outcome"]) == ("pass", "fail")
    assert [probe["id"] for probe in done["probes"]] == [done["good"]["probe"], done["bad"]["probe"]]
    firstbad("shell", found, "--good -- sh -c", ["python r.py && sed -i s/old/new/ r.py"])
    assert "does not pass on the good side" in firstbad("verify", found, code=1).out
    script.write_text(MENDED + "work()\n")
    assert "passes on both sides" in firstbad("verify", found).out

    said = firstbad("shell", found, "--stored -- sh -c", ["echo '# a thought' >> r.py"]).err
    kept = Path(re.search(r"kept in (\S+)\.", said)[1])
    assert (kept / "r.py").read_text() == "import lib\nlib.old()\n# a thought\n"
    assert "is one run" in firstbad("verify", done["bad"]["probe"], code=2).err
    script.unlink()
    assert "cases/r.py is not here" in firstbad("verify", found, code=2).err


@pytest.mark.slow
def test_a_compared_value_is_verified_once_both_sides_give_the_same(firstbad, index):
    for major, scale in [(1, 2), (2, 3)]:
        source = f"def loss(scale={scale}):\n    return scale / 4\n"
        index.add("lib", f"{major}.0", source, uploaded=f"202{major}-01-01")
    script = firstbad.write("r.py", "import lib\nprint('loss:', lib.loss())\n")
    found = firstbad.json(r"bisect r.py -p lib --good 1.0 --compare", [r"metric:loss: (\S+)"])["id"]
    done = firstbad.json("verify", found, code=1)
    assert (done["good"]["outcome"], done["bad"]["outcome"]) == ("pass", "fail")
    assert "differs from the good side's (+50%)" in done["bad"]["detail"]
    script.write_text("import lib\n")
    assert "nothing to compare" in firstbad("verify", found, code=1).out
    script.write_text("import lib, time\nprint(time.time(), 'loss:', lib.loss(scale=2))\n")
    assert "passes on both sides" in firstbad("verify", found).out


@pytest.mark.soak
def test_a_project_is_built_anew_wherever_it_has_moved_and_a_skip_mends_nothing(
    firstbad, renamed, monkeypatch
):
    files = {name: text.replace('"lib"', '"app"', 1) for name, text in project("", ["lib"]).items()}
    files["PKG-INFO"] = files["PKG-INFO"].replace("Name: lib", "Name: app")
    files["before_build.py"] = "open('src/app/generated.py', 'w').close()"
    files["src/app/__init__.py"] = "import lib, app.generated\ndef work():\n    lib.old()\n"
    del files["src/lib/__init__.py"]
    for name, text in (files | {"test_app.py": SUITE}).items():
        firstbad.write(f"first/{name}", text)
    monkeypatch.chdir(firstbad.folder / "first")
    found = firstbad.json("blame --good 2020-06-01 -- python -m unittest")["id"]
    monkeypatch.chdir(here := shutil.copytree(firstbad.folder / "first", firstbad.folder / "second"))

    skipping = SUITE.replace("app.work()", "self.skipTest('later')")
    (here / "test_app.py").write_text(skipping)
    assert "is now skipped" in firstbad.json("verify", found, code=1)["bad"]["detail"]
    (here / "test_app.py").write_text(SUITE)
    (here / "mended").write_text(MENDED + "import app.generated\n")
    work = "python -c 'import app; app.work()'"
    firstbad("shell", found, "-- sh -c", [f"! {work} && cp mended src/app/__init__.py && {work}"])
    assert "test_always_failing" in firstbad.json("verify", found).note("failed_on_both_sides")


@pytest.mark.parametrize(
    ("error", "source", "advice"),
    [
        (
            "ImportError: cannot import name 'gone' from 'lib' (lib/__init__.py)",
            "def __getattr__(name):\n if name == 'gone':\n  warn(f'{name} is deprecated: use kept.')\n"
            " elif name == 'other':\n  warn('other is deprecated.')\n",
            ["{name} is deprecated: use kept."],
        ),
        (
            "AttributeError: 'Frame' object has no attribute 'gone'",
            "class Other:\n @deprecated('Use that.')\n def gone(self): pass\n"
            "class Frame:\n @deprecated('Use concat.')\n def gone(self): pass\n",
            ["Use concat."],
        ),
        (
            "TypeError: Frame.sum() got an unexpected keyword argument 'gone'",
            "class Frame:\n def sum(self, gone, axis):\n  warn('axis is deprecated')\n  warn('gone is deprecated')\n",
            ["gone is deprecated"],
        ),
        (
            "ModuleNotFoundError: No module named 'lib.old'",
            "warn('Use lib.new.', FutureWarning)\n",
            ["Use lib.new."],
        ),
        ("AttributeError: module 'lib' has no attribute 'gone'", "def gone():\n warn('This is slow.')\n", []),
    ],
)
def test_the_advice_for_a_removed_name_is_its_own_deprecation(error, source, advice):
    missing = removals._missing(Signature("exception", error))
    _, definition = next(removals._definitions(missing, {"lib/__init__.py": source, "lib/old.py": source}))
    assert list(removals._warnings(definition, missing)) == advice
