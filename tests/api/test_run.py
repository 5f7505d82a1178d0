import sys

import pytest

from tests.rigs import wheels
from tests.rigs.nights import BAD, GOOD, commit, matrix, outcomes

PYTHON = f"3.{sys.version_info.minor}"


def planned(firstbad, *arguments):
    return list(outcomes(firstbad.json("run m.toml --dry-run", *arguments)))


def test_a_run_prints_the_grid_and_a_second_runs_nothing(firstbad, index, lib):
    matrix(firstbad, 'lib = ["1.4", "1.5"]')
    first = firstbad("run m.toml", code=1)
    assert [line.split() for line in first.out.splitlines()[:3]] == [
        ["repro"],
        ["lib", "→", "1.4", "1.5"],
        ["✓", "✕", "A"],
    ]
    assert "A  ValueError: the bug" in first.out
    assert first.out.endswith("2 cells: 1 passing, 1 failing.\n")
    second = firstbad.json("run m.toml", code=1)
    assert (outcomes(second), second.fresh) == ({"1.4": "pass", "1.5": "fail"}, [])
    assert second["cells"][1]["signature"] == "ValueError: the bug"
    assert len(firstbad.json("run m.toml --rerun --cell lib=1.4").fresh) == 1


def test_ranges_pick_from_the_releases_that_exist(firstbad, index):
    for version in ["1.9.0", "1.9.1", "1.10.0", "1.10.1", "2.0.0", "2.0.1", "2.1.0rc1"]:
        index.add("lib", version, GOOD, yanked=version == "2.0.1")
    for axis, values in {
        '{ range = ">=1.9.1,<2" }': ["1.9.1", "1.10.0", "1.10.1"],
        '{ pick = "minor" }': ["1.9.1", "1.10.1", "2.0.0"],
        '{ pick = "major", last = 1, range = "<2" }': ["1.10.1"],
        "{ last = 1, pre = true }": ["2.1.0rc1"],
        '["v1.9", 1.10, "latest", "2.0.0", "none"]': ["1.9.0", "1.10.0", "2.0.0", "none"],
        '["1.9.0", "1.10.*"]': ["1.9.0", "1.10.0", "1.10.1"],
    }.items():
        matrix(firstbad, f"Lib = {axis}")
        assert planned(firstbad) == values, axis
    assert index.downloads == []


def test_a_dry_run_tells_stored_uninstallable_and_waiting_cells_apart(firstbad, index):
    index.add("lib", "1", GOOD)
    index.add("lib", "2", GOOD, requires=["absent"])
    index.add("lib", "3", GOOD, size=40_000_000)
    matrix(firstbad, 'lib = "all"')
    firstbad("run m.toml --cell lib=1")
    stored, refused, waiting, total = firstbad("run m.toml --dry-run").out.splitlines()
    assert "pass (stored)" in stored and "would run" in waiting
    assert "uninstallable" in refused and "absent" in refused
    assert total == "3 cells: 1 would run, after 40 MB of downloads."
    assert index.downloads == ["lib-1-py3-none-any.whl"]


@pytest.mark.slow
def test_a_package_comes_from_a_wheel_a_git_reference_or_not_at_all(firstbad, index, tmp_path):
    name, data = wheels.wheel("lib", "7", BAD)
    firstbad.write("my wheels/.keep", "").with_name(name).write_bytes(data)
    for path, text in wheels.project("lib", "8", GOOD).items():
        firstbad.write(f"../upstream/{path}", text)
    commit(tmp_path / "upstream")
    matrix(firstbad, f'lib = ["none", "my wheels/{name}", "git+file://{tmp_path}/upstream@main"]')
    assert [one["signature"] for one in firstbad.json("run m.toml", code=1)["cells"]] == [
        "ModuleNotFoundError: No module named 'lib'",
        "ValueError: the bug",
        None,
    ]
    firstbad.write("../upstream/src/lib/__init__.py", BAD)
    commit(tmp_path / "upstream")
    fresh = firstbad.json("run m.toml", code=1).fresh
    assert {(one["cell"]["lib"][:4], one["outcome"]) for one in fresh} == {("git+", "fail")}


def test_variable_sets_parameters_and_python_reach_the_probe(firstbad, index):
    firstbad.write(
        "repro.py",
        """
        # /// script
        # [tool.firstbad]
        # params = { dtype = ["fp32", "bf16", "fp8"] }
        # args = ["--dtype={dtype}"]
        # ///
        import os, sys
        raise RuntimeError(f"{os.environ.get('MODE')} {os.environ['FIRSTBAD_PARAM_DTYPE']} {sys.argv[1]}")
        """,
    )
    firstbad.write("plain.py", f"import sys\nassert sys.version.startswith('{PYTHON}.')")
    matrix(
        firstbad,
        f'python = [{PYTHON}]\ndtype = ["fp32", "bf16"]\n[axes.env]\nclean = {{}}\nfast = {{ MODE = "fast" }}\n'
        '[[exclude]]\nenv = "fast"\ndtype = "fp32"\n[[exclude]]\nenv = "fast"\ncase = "plain"',
        top='cases = ["repro.py", "plain.py"]',
    )
    done = firstbad.json("run m.toml", code=1)
    assert [(one["case"], *one["cell"].values(), one["signature"]) for one in done["cells"]] == [
        ("repro", PYTHON, "fp32", "clean", "RuntimeError: None fp32 --dtype=fp32"),
        ("repro", PYTHON, "bf16", "clean", "RuntimeError: None bf16 --dtype=bf16"),
        ("repro", PYTHON, "bf16", "fast", "RuntimeError: fast bf16 --dtype=bf16"),
        ("plain", PYTHON, "clean", None),
    ]
    assert planned(firstbad, "--case plain") == [f"{PYTHON} clean"]
    assert planned(firstbad, "--case repro --cell dtype=fp8 --cell env=fast") == [f"{PYTHON} fp8 fast"]
    assert "Did you mean bf16?" in firstbad("run m.toml --cell dtype=bf61", code=2).err
    assert "Did you mean plain?" in firstbad("run m.toml --case plian", code=2).err


def test_when_pins_part_of_the_matrix_and_can_name_what_is_held_fixed(firstbad, index):
    index.series("dep", ["1", "2"], lambda version: GOOD if version == "1" else BAD)
    index.add("base", "5.0")
    for version in "123":
        index.add("lib", version, "from dep import work", requires=["dep"])
    matrix(
        firstbad,
        'lib = "all"\n[[when]]\nlib = "<2"\nbase = ">=5"\nwith = "dep<2"\n[[when]]\nbase = "<5"\nwith = "dep<2"\n'
        f'[[exclude]]\nlib = 3\npython = "<={PYTHON}"',
        top=f'cases = "repro.py"\nwith = "base==5.0"\npython = {PYTHON}',
    )
    assert outcomes(firstbad.json("run m.toml", code=1)) == {"1": "pass", "2": "fail"}


def test_a_known_failure_is_green_only_where_and_as_declared(firstbad, index):
    index.add("dep", "3")
    for version, code in {"1": GOOD, "2": BAD, "3": "raise KeyError('another')"}.items():
        index.add("lib", version, code, requires=["dep"])
    rule = (
        f'[[known]]\nlib = ">=2"\ndep = ">=3"\npython = "{PYTHON}"\nexpect = "the bug"\nreason = "Reported."'
    )
    matrix(firstbad, f"lib = [1, 2]\n{rule}")
    assert "known failure, 1 cell: Reported." in firstbad("run m.toml").out
    matrix(firstbad, f"lib = [1, 2, 3]\n{rule}")
    cells = firstbad.json("run m.toml", code=1)["cells"]
    assert [(one["declared"], one["known"]) for one in cells] == [(False, False), (True, True), (True, False)]
    matrix(firstbad, 'lib = [2]\n[[known]]\ndepp = ">=3"')
    assert (
        "depp, which is no axis and is in no cell's lock. Did you mean dep?"
        in firstbad("run m.toml", code=1).err
    )


@pytest.mark.slow
def test_a_project_is_tested_by_its_command_past_its_own_bounds_and_rebuilt(firstbad, index):
    index.series("lib", ["1", "2"], lambda _: GOOD)
    index.add("checker", "1")
    source = wheels.project("mine", "1", "import lib", requires=["lib<2", 'checker; extra == "test"'])
    for path, text in source.items():
        firstbad.write(path, text + "Provides-Extra: test\n" * (path == "PKG-INFO"))
    firstbad.write("tests/check.py", "import mine, checker")
    top = 'project = ".[test]"\n{}\n[[case]]\nname = "suite"\ncommand = "python tests/check.py"'
    matrix(firstbad, "lib = [1, 2]", top.format(""), name="matrix/m.toml")
    assert outcomes(firstbad.json("run matrix/m.toml")) == {"1": "pass", "2": "uninstallable"}
    matrix(firstbad, "lib = [2]", top.format("override = true"), name="matrix/m.toml")
    shown = firstbad("run matrix/m.toml").out
    assert "✓ †" in shown and "a declared bound on lib was overridden" in shown
    firstbad.write("src/mine/__init__.py", "raise OSError('edited')")
    assert firstbad.json("run m", code=1)["cells"][0]["signature"] == "OSError: edited"


def test_running_some_cells_neither_replaces_the_table_nor_uses_up_the_news(firstbad, index):
    index.add("lib", "1", GOOD)
    matrix(firstbad, 'lib = "all"')
    firstbad("run m.toml --case repro")
    assert "only part of the matrix has been run" in firstbad("report --format markdown").out
    firstbad("run m.toml")
    index.add("lib", "2", BAD)
    assert "last whole run" in firstbad("run m.toml --cell lib=2 --fail-on new", code=1).out
    firstbad("run m.toml --cell lib=2 --fail-on new")
    (table,) = firstbad("report --format json")["matrices"]
    assert (outcomes(table), table["complete"]) == ({"1": "pass"}, True)
    assert firstbad.json("run m.toml --fail-on new", code=1).fresh == []


def test_an_index_that_fails_is_never_a_red_cell_or_a_green_run(firstbad, index, lib):
    matrix(firstbad, 'lib = ["1.0", "1.1"]')
    index.fail(r"lib-1\.1.*whl", 403)
    assert outcomes(firstbad.json("run m.toml", code=4)) == {"1.0": "pass", "1.1": "error"}
    assert "incomplete" in firstbad("diff", code=4).out
    index.mend()
    assert [one["cell"] for one in firstbad.json("run m.toml").fresh] == [{"lib": "1.1"}]
