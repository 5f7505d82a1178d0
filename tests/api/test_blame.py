"""From two environments to the culprit, with tiny real wheels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.system import uv
from tests.rigs import wheels
from tests.rigs.repositories import BAD, GOOD

LISTS = "blame repro.py --good good.txt --bad bad.txt"


def lists(firstbad, good, bad):
    for name, pins in (("good.txt", good), ("bad.txt", bad)):
        firstbad.write(name, "\n".join(pins.split()))


def culprits(done):
    return [tuple(one.values()) for one in done["culprits"]]


def words(text):
    return " ".join(text.split())


@pytest.fixture(autouse=True)
def few_interpreters(firstbad, monkeypatch, tmp_path):
    """Looking through all of pyenv's takes longer than the searches do."""
    path = [folder for folder in os.environ["PATH"].split(os.pathsep) if "pyenv" not in folder]
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))


@pytest.fixture
def pair(firstbad, index):
    """`lib` 1 passes and 2 fails; `other` is a bystander."""
    for version, code in (("1", GOOD), ("2", BAD)):
        index.add("lib", version, code, uploaded=f"202{version}-01-01")
        index.add("other", version, uploaded=f"202{version}-01-01")
    firstbad.write("repro.py", "import lib\nlib.work()\n")


def test_two_freezes_give_the_release_the_change_a_way_out_and_a_report(firstbad, lib, index):
    index.series("other", ["1", "2"], lambda _: "")
    firstbad.write("repro.py", "import local\n")
    firstbad.write("local.py", "import lib\nlib.work()\n")
    lists(firstbad, "lib==1.3 other==1", "lib==1.6 other==2 ???")
    constraints = firstbad.write("constraints.txt", "six<2\nlib==1.6")

    done = firstbad.json(LISTS, "--constraints constraints.txt")
    assert (done["result"], culprits(done)) == ("found", [("lib", "1.3", "1.6", "1.5")])
    assert (done["companions"], done["constraints"]) == ([], ["lib==1.4"])
    assert constraints.read_text() == "six<2\n# lib==1.6\nlib==1.4\n"
    assert [change["function"] for change in done["changes"]] == ["work"]
    assert "not_understood" in done["note_codes"]
    shown = firstbad("show", done["id"][:6]).out
    assert shown.startswith("The culprit is lib 1.5.\n") and "+    raise ValueError('the bug')" in shown
    listing = "from importlib.metadata import version; print(version('lib')); raise SystemExit(7)"
    assert firstbad("shell", done["id"], "-- python -c", [listing], code=7).out == "1.6\n"

    blocks = firstbad("show --markdown", done["id"]).out.split("```")[1::2]
    _, script, module, command, _, diff = (block.partition("\n")[2] for block in blocks)
    assert "-    return 1" in diff
    elsewhere = firstbad.write("elsewhere/repro.py", script).parent
    (elsewhere / "local.py").write_text(module)
    path = os.pathsep.join(
        [*(str(Path(one).parent) for one in (uv.binary(), sys.executable)), os.environ["PATH"]]
    )
    variables = os.environ | {"PATH": path, "UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never"}
    ran = subprocess.run(["sh", "-ec", command], cwd=elsewhere, env=variables, capture_output=True, text=True)
    assert ran.stderr.endswith("ValueError: the bug\n"), ran.stderr


@pytest.mark.slow
def test_after_a_date_the_way_out_moves_only_the_culprit_and_what_is_tied_to_it(firstbad, index):
    index.add("app", "1", "from lib import work", requires=["lib", "other", "built"])
    index.add("built", "1", source=True)
    for version, code in (("1", GOOD), ("2", GOOD), ("3", BAD)):
        when = f"202{version}-01-01"
        index.add("core", version, f"api{version} = 1", uploaded=when)
        index.add("other", version, uploaded=when)
        index.add(f"only{version}", "1")
        needs = [f"core=={version}", f"only{version}"]
        index.add("lib", version, f"from core import api{version}\n{code}", requires=needs, uploaded=when)
    firstbad.write("repro.py", "import app\napp.work()\n")

    done = firstbad.json(f"blame repro.py --with app --good 2021-06-01 --python {sys.executable}")
    assert (culprits(done), done["companions"]) == ([("lib", "1", "3", "3")], ["core"])
    assert (done["ways_out"], done["constraints"]) == (["lib==2"], ["core==2", "lib==2"])


@pytest.mark.slow
def test_a_date_holds_back_a_projects_dependencies_but_not_its_build_tools(firstbad, pair, index):
    index.add("tool", "1", "raise ValueError('unknown key')", uploaded="2020-01-01")
    index.add("tool", "2", uploaded="2023-01-01")
    files = wheels.project(
        "mine", "1", "from lib import work", requires=["lib", "tool"], before_build="import tool"
    )
    files["pyproject.toml"] = files["pyproject.toml"].replace("[]", '["tool"]')
    files["setup.cfg"] = files.pop("PKG-INFO")  # which uv would read in place of building
    files["backend.py"] = files["backend.py"].replace("PKG-INFO", "setup.cfg")
    for name, text in files.items():
        firstbad.write(f"mine/{name}", text)
    firstbad.write("repro.py", "import mine\nmine.work()\n")

    done = firstbad.json("blame repro.py --with ./mine --good 2021-06-01")
    assert culprits(done) == [("lib", "1", "2", "2")]
    good = firstbad.json("show", next(one["id"] for one in done["probes"] if one["cell"] == {"env": "good"}))
    versions = {one["name"]: one["version"] for one in good["lock"]["distributions"]}
    assert versions == {"lib": "1", "mine": "local", "tool": "1"}


@pytest.mark.slow
def test_the_package_that_refused_a_call_is_tried_first_though_it_is_on_no_stack(firstbad, index):
    for version, parameters in (("1", "text"), ("2", "text, loader")):
        index.add("zeta", version, files={"parser_/__init__.py": f"def load({parameters}): pass"})
        for name in "abc":
            index.add(name, version)
    firstbad.write("repro.py", "import a, b, c\nimport parser_ as p\np.load('')\n")
    lists(firstbad, "a==1 b==1 c==1 zeta==1", "a==2 b==2 c==2 zeta==2")
    done = firstbad.json(LISTS)
    assert [step["value"] for step in done["steps"] if step["phase"] == "cross"] == ["zeta"]


@pytest.mark.slow
def test_a_way_out_that_the_users_own_bounds_forbid_says_so(firstbad, pair):
    lists(firstbad, "lib==1 other==1", "lib==2 other==2")
    done = firstbad.json(LISTS, "--with lib>=2 --with other")
    assert done["constraints"] == ["lib==1"]
    assert "lib>=2" in done.note("forbidden")


@pytest.mark.slow
def test_an_addition_and_a_downgrade_that_only_fail_together(firstbad, index):
    index.add("lib", "1", "import importlib.util as u\nassert not u.find_spec('plugin')")
    index.add("lib", "2")
    index.add("plugin", "1")
    firstbad.write("repro.py", "import lib\n")
    lists(firstbad, "lib==2", "lib==1 plugin==1")

    out = words(firstbad(LISTS).out)
    assert out.startswith("The culprits are plugin (absent -> 1) and lib 1.")
    assert "lib 2 -> 1, a downgrade" in out and out.endswith("lib==2")


@pytest.mark.slow
def test_the_way_out_also_mends_a_second_problem(firstbad, pair, index):
    index.add("needed", "1")
    firstbad.write("repro.py", "import lib\nlib.work()\nimport needed\n")
    lists(firstbad, "lib==1 needed==1", "lib==2")

    done = firstbad.json(LISTS)
    assert culprits(done) == [("lib", "1", "2", "2"), ("needed", "1", None, None)]
    assert done["ways_out"] == ["lib==1 and install needed==1"]
    assert "No module named 'needed'" in done["failures"][1]["signature"]


@pytest.mark.slow
def test_setuptools_is_not_blamed_because_pip_freeze_hides_it(firstbad, pair, index):
    index.add("setuptools", "1", files={"pkg_resources.py": ""})
    index.add("setuptools", "2", uploaded="2021-06-01")
    firstbad.write("repro.py", "import pkg_resources, lib\nlib.work()\n")
    lists(firstbad, "lib==1", "lib==2")
    assert culprits(firstbad.json(LISTS)) == [("lib", "1", "2", "2")]


@pytest.mark.slow
def test_stored_probes_that_differ_in_a_variable(firstbad, pair):
    firstbad.write("repro.py", "import os\nassert 'MODE' not in os.environ\n")
    ids = [
        firstbad.json("blame repro.py --good 2021-06-01 --with other", more, code=3)["probes"][0]["id"]
        for more in ("", "--env MODE=fast")
    ]
    done = firstbad.json(f"blame repro.py --good {ids[0]} --bad {ids[1]}")
    assert (culprits(done), done["ways_out"]) == ([("MODE", None, "fast", None)], ["unset MODE"])


@pytest.mark.slow
def test_no_culprit_is_named_unless_one_end_passes_and_the_other_fails(firstbad, pair):
    lists(firstbad, "lib==2 other==1", "lib==2 other==2")
    done = firstbad.json(LISTS, code=3)
    assert (done["result"], done["culprits"]) == ("no-good-version", [])
    assert "no package did it" in done["reason"]

    lists(firstbad, "lib==2 other==1", "lib==1")
    done = firstbad.json(LISTS, code=3)
    assert done["result"] == "not-reproduced" and done["note_codes"][0] == "sides_swapped"
    assert done["reason"].startswith("The bad environment passes, on Python 3.")


@pytest.mark.slow
def test_a_good_date_that_is_too_late_does_not_clear_the_packages(firstbad, pair):
    firstbad.write("repro.py", "import other\nraise ValueError('always')\n")
    done = firstbad.json("blame repro.py --good 2021-06-01 --with other", code=3)
    assert done["result"] == "no-good-version"
    assert "give an earlier one" in done["reason"] and "no package did it" not in done["reason"]


@pytest.mark.slow
def test_a_flaky_failure_names_no_culprit(firstbad, pair, tmp_path):
    once = tmp_path / "once"
    firstbad.write(
        "repro.py",
        f"""
        import lib, os
        if os.path.exists({str(once)!r}):
            try:
                lib.work()
            except ValueError:
                os.rmdir({str(once)!r})
                raise
        """,
    )
    once.mkdir()
    lists(firstbad, "lib==1", "lib==2")
    done = firstbad.json(LISTS, code=3)
    assert done["culprits"] == [] and "flaky" in done["reason"]


def test_an_existing_venv_is_run_first_and_left_as_it_is(firstbad, pair, tmp_path):
    venv = tmp_path / "venv"
    for arguments in (["venv", venv], ["pip", "install", "--link-mode=copy", "lib==1"]):
        python = sys.executable if arguments[0] == "venv" else venv
        subprocess.run(
            [uv.binary(), *arguments, "--no-cache", "--python", python], check=True, capture_output=True
        )
    next(venv.glob("lib/*/site-packages/lib/__init__.py")).write_text(BAD)
    before = {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}
    firstbad.write("good.txt", "lib==1")

    done = firstbad.json("blame repro.py --good good.txt --bad", venv, code=3)
    assert done["probes"][0]["signature"] == "ValueError: the bug"
    assert "itself fails, but our copy of it passes" in done["reason"] and "edited files" in done["reason"]
    assert before == {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}


@pytest.mark.slow
def test_a_partial_report_is_filled_in_and_says_what_it_could_not_rebuild(firstbad, pair, index):
    index.add("transformers", "4.0.0", requires=["lib"], uploaded="2021-06-01")
    report = "- `transformers` version: {}\n- Python version: 3.5.2\n"
    firstbad.write("good.txt", report.format("4.0.0"))
    firstbad.write("bad.txt", report.format("4.0.0.dev0"))

    done = firstbad.json(LISTS)
    assert culprits(done) == [("lib", "1", "2", "2")]
    notes = " ".join(done["notes"])
    assert {"not_pinned", "in_side"} <= set(done["note_codes"])
    assert all(fact in notes for fact in ("2021-06-02", "4.0.0", "3.5.2"))


@pytest.mark.slow
def test_a_notebook_is_blamed_from_typed_pins_whose_packages_today_gets_too(firstbad, pair, index):
    cells = [{"cell_type": "code", "source": code} for code in ("!pip install -q lib", "%time import repro")]
    firstbad.write("report.ipynb", json.dumps({"cells": cells}))
    done = firstbad.json("blame report.ipynb --good lib==1 --good other<2")
    assert culprits(done) == [("lib", "1", "2", "2")]
    assert {"other-1-py3-none-any.whl", "other-2-py3-none-any.whl"} <= set(index.downloads)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--good lib==3", "No index has lib 3."),
        ("--good lib==1 --good 2021-06-01", "Pins cannot be added"),
        ("--good god.txt", "There is no file or folder called god.txt"),
        ("--good 2021-06-01", "has no requirements to resolve"),
        ("--good repro.py", "No package is listed"),
        ("--good abcdef", "abcdef"),
        ("--good 2021-06-01 --with lib --constraints no/such.txt", "cannot be written"),
    ],
)
def test_bad_input_is_refused_before_anything_is_downloaded(firstbad, pair, index, options, message):
    assert message in words(firstbad("blame repro.py", options, code=2).err)
    assert index.downloads == []


@pytest.mark.slow
def test_a_culprit_is_tried_without_its_new_dependencies_only_once(firstbad, index):
    helpers = ["one", "two", "three", "four"]
    index.add("lib", "1.0", "def work(): pass", uploaded="2020-01-01")
    code = f"import {', '.join(helpers)}\ndef work(): raise ValueError('the bug')"
    index.add("lib", "2.0", code, requires=helpers, uploaded="2021-01-01")
    for name in helpers:
        index.add(name, "1.0", uploaded="2020-12-01")
    firstbad.write("repro.py", "import lib\nlib.work()")
    done = firstbad.json("blame repro.py --with lib --good 2020-06-01")
    starved = [probe for probe in done["probes"] if "No module named" in (probe["signature"] or "")]
    assert (done["culprit"], done["first_bad"], len(starved)) == ("lib", "2.0", 1)


@pytest.mark.slow
def test_what_the_failing_run_never_imported_is_tried_last_and_without_a_warning(firstbad, index):
    for name in ("a", "b", "c", "zlib2"):
        index.add(name, "1.0", "VALUE = 1", uploaded="2020-01-01")
        index.add(name, "2.0", "VALUE = 2", uploaded="2021-01-01")
    firstbad.write("repro.py", "from zlib2 import VALUE\nassert VALUE == 1")
    done = firstbad.json("blame repro.py --with a --with b --with c --with zlib2 --good 2020-06-01")
    assert done["culprit"] == "zlib2" and "not seen to import" not in done.err
    assert not any(probe["cell"].keys() & {"a", "b", "c"} for probe in done["probes"])


@pytest.mark.soak
@pytest.mark.slow
def test_a_culprit_is_found_among_packages_that_break_whenever_they_are_mixed(firstbad, index):
    parts = [f"part{number}" for number in range(7)]
    for era, day in ((1, "2020-01-01"), (2, "2021-01-01")):
        for name in parts:
            index.add(name, f"{era}.0", f"def call{era}(): pass", uploaded=day)
        code = "".join(f"from {name} import call{era}\n" for name in parts)
        index.add("lib", f"{era}.0", code + "VALUE = 1", requires=parts, uploaded=day)
    index.add("lib", "2.1", code + "VALUE = 2", requires=parts, uploaded="2022-01-01")
    firstbad.write("repro.py", "from lib import VALUE\nassert VALUE == 1")
    done = firstbad.json("blame repro.py --with lib --good 2020-06-01")
    assert (done["result"], done["culprit"], done["first_bad"]) == ("found", "lib", "2.1")
