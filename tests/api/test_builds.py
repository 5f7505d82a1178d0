"""A build that breaks is a failure that can be searched, among its tools too."""

import sys

import pytest

from tests.rigs import pythons

PYTHON = f"--python {sys.executable}"
NEEDS_TOOLS = (
    '[build-system]\nrequires = ["packer", "tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
)


def source(index, version, code="", before_build="import tool; tool.compile", uploaded="2020-01-01"):
    files = {"pyproject.toml": NEEDS_TOOLS}
    index.add("lib", version, code, source=True, before_build=before_build, files=files, uploaded=uploaded)


@pytest.fixture
def tools(firstbad, index):
    """`tool` 1.2 breaks builds. `packer` moves too, and does no harm."""
    firstbad.write("repro.py", "import lib")
    for minor in range(4):
        index.add("tool", f"1.{minor}", "compile = 1" * (minor < 2), uploaded=f"{2019 + 2 * minor}-06-01")
        index.add("packer", f"1.{minor}", uploaded=f"{2019 + 2 * minor}-06-01")


def culprits(done):
    return [(one["name"], one["first_bad"], one.get("builds")) for one in done["culprits"]]


@pytest.mark.slow
@pytest.mark.usefixtures("tools")
def test_a_blame_names_the_build_tool_and_then_the_failure_that_the_build_hid(firstbad, index):
    source(index, "1.0", "import base; base.name", uploaded="2019-07-01")
    index.add("base", "1.0", "name = 1", uploaded="2019-01-01")
    index.add("base", "2.0", uploaded="2024-01-01")
    done = firstbad.json(f"blame repro.py --with lib --with base --good 2020-01-01 {PYTHON}")
    assert culprits(done) == [("tool", "1.2", "lib"), ("base", "2.0", None)]
    assert done["signature"] == "AttributeError: module 'tool' has no attribute 'compile'"
    assert done["ways_out"] == ["build lib with tool==1.1 and base==1.0"]


@pytest.mark.soak
@pytest.mark.usefixtures("tools")
def test_a_bisection_of_the_package_or_of_the_tool_ends_at_the_tool(firstbad, index):
    for version in ("1.0", "1.1"):
        source(index, version)
    done = firstbad.json(f"bisect repro.py -p lib --good 1.0 {PYTHON}", code=3)
    assert culprits(done) == [("tool", "1.2", "lib")]
    for axis in ("-p tool", "--axis build:tool"):
        done = firstbad.json(f"bisect repro.py {axis} --good 1.0 --with lib {PYTHON}")
        assert (done["result"], done["first_bad"], done["constraint"]) == ("found", "1.2", "tool<1.2")
        assert done["failures"][0]["culprits"][0]["builds"] == "lib"


@pytest.mark.slow
@pytest.mark.usefixtures("tools")
def test_a_release_that_never_built_is_blamed_and_not_the_tools_that_moved(firstbad, index):
    for minor in range(4):
        broken = "open('README.md')" if minor >= 2 else "pass"
        source(index, f"1.{minor}", before_build=broken, uploaded=f"{2020 + minor}-01-01")
    done = firstbad.json(f"blame repro.py --with lib --good 2020-06-01 {PYTHON}")
    assert (culprits(done), done["constraints"]) == ([("lib", "1.2", None)], ["lib==1.1"])
    done = firstbad.json(f"bisect repro.py -p lib --good 1.0 {PYTHON}")
    assert (done["first_bad"], done["culprit"]) == ("1.2", "lib") and "README.md" in done["signature"]


@pytest.mark.slow
def test_a_tool_that_builds_a_broken_package_is_blamed_and_not_what_moved_beside_it(firstbad, index):
    for minor, (code, day) in enumerate([("", "2020-01-01"), ("1/0", "2022-01-01")]):
        index.add("tool", f"1.{minor}", f"CODE = {code!r}", uploaded=day)
        index.add("other", f"1.{minor}", uploaded=day)
    needs = '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    step = "import pathlib, tool\npathlib.Path('src/made/__init__.py').write_text(tool.CODE)"
    index.add("made", "1.0", source=True, before_build=step, files={"pyproject.toml": needs})
    firstbad.write("r.py", "import other, made")
    done = firstbad.json("blame r.py --with made --with other --good 2021-01-01")
    assert [(found["name"], found["first_bad"], found["builds"]) for found in done["culprits"]] == [
        ("tool", "1.1", "made")
    ]
    done = firstbad.json("bisect r.py --with made -p other --good 1.0 --as-of era", code=3)
    assert done["first_bad"] is None and "with the tools of 2020-01-02" in done["reason"]


@pytest.mark.parametrize("bad", ["2022-06-01", "2024-06-01"])
def test_a_wheel_that_came_years_after_its_source_does_not_hide_the_culprit(firstbad, index, bad):
    index.add("late", "1", source=True, uploaded="2019-01-01")
    index.add("late", "1", uploaded="2024-01-01")
    for version, code in (("1", ""), ("2", "raise KeyError('gone')")):
        index.add("lib", version, code, uploaded=f"202{version}-01-01")
        index.add("other", version, uploaded=f"202{version}-01-01")
    firstbad.write("repro.py", "import late, other, lib")
    done = firstbad.json(
        f"blame repro.py --with late --with lib --with other --good 2021-06-01 --bad {bad}", PYTHON
    )
    assert (done["result"], culprits(done), done["companions"]) == ("found", [("lib", "2", None)], [])


@pytest.mark.slow
def test_a_source_is_not_built_for_the_other_sides_python_if_that_has_a_wheel(firstbad, index, tmp_path):
    old, built = pythons.installed("3.10"), tmp_path / "built"
    note = f"print(sys.version_info.minor, file=open({str(built)!r}, 'a'))"
    index.add("late", "1.0", source=True, before_build=f"import sys; {note}")
    index.add("late", "1.0", tag=f"py3{sys.version_info.minor}-none-any")
    index.add("other", "1.0")
    index.add("other", "2.0")
    firstbad.write("repro.py", "import late, other, typing\nassert not hasattr(typing, 'Self')")
    firstbad.write("good.txt", f"Python {old.version}\nlate==1.0\nother==1.0\n")
    firstbad.write("bad.txt", f"Python {sys.version.split()[0]}\nlate==1.0\nother==2.0\n")
    done = firstbad.json("blame repro.py --good good.txt --bad bad.txt")
    assert [one["name"] for one in done["culprits"]] == ["python"]
    assert set(built.read_text().split()) == {"10"}
