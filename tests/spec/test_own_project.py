"""What is taken from a project, and how its files are changed."""

import tomllib

import pytest
from packaging.requirements import Requirement

from orchestrator.api.writing.narrowing import with_ranges
from orchestrator.model.errors import BadInput
from orchestrator.spec.case import command_case
from orchestrator.spec.matrix import read_matrix
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.pins import with_pins

APP = '[project]\nname = "app"\ndependencies = ["lib>=1"]\n'
PACKAGE = "[build-system]\n" + APP
EXTRAS = '[project.optional-dependencies]\ntest = ["pytest"]\ngpu = ["torch"]\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["libs/*"]\n[dependency-groups]\ndev = ["pytest"]\n'
POETRY = """[tool.poetry]
package-mode = false
dependencies = { python = "^3.9", lib = "^0.4.1", old = { version = "~1.2", python = "<3.10" } }
group.test.dependencies = { pytest = "*" }
"""


def own(folder, files, inside=".", command="pytest", **choice):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return OwnProject(command_case(command, folder / inside), **choice)


def lines(folder, case):
    return [line.replace(str(folder), ".") for line in case.requirements]


@pytest.mark.parametrize(
    ("files", "choice", "taken"),
    [
        ({"pyproject.toml": PACKAGE + EXTRAS}, {}, [".[test]"]),
        ({"pyproject.toml": PACKAGE + EXTRAS}, {"extras": ["GPU"]}, [".[gpu,test]"]),
        ({"pyproject.toml": APP + EXTRAS}, {}, ["lib>=1", "pytest"]),
        ({"pyproject.toml": PACKAGE}, {}, [".", "pytest"]),
        ({"pyproject.toml": PACKAGE}, {"command": "make check"}, ["."]),
        (
            {"pyproject.toml": PACKAGE + EXTRAS + '[dependency-groups]\ndev = ["app[gpu]"]'},
            {},
            [".[test]", ".[gpu]"],
        ),
        (
            {"pyproject.toml": APP + '[dependency-groups]\ndev = ["ruff"]\ntests = ["pytest"]'},
            {},
            ["lib>=1", "ruff", "pytest"],
        ),
        (
            {"pyproject.toml": APP + '[dependency-groups]\ndev = ["ruff"]\nci = ["pytest<9"]'},
            {"groups": ["ci"]},
            ["lib>=1", "pytest<9"],
        ),
        (
            {"pyproject.toml": APP + '[tool.uv]\ndev-dependencies = ["pytest>7"]', "tests/a": ""},
            {"inside": "tests"},
            ["lib>=1", "pytest>7"],
        ),
        ({"pyproject.toml": WORKSPACE, "libs/app/pyproject.toml": PACKAGE}, {}, ["./libs/app", "pytest"]),
        (
            {"pyproject.toml": WORKSPACE.replace("pytest", "pytest<9"), "libs/app/pyproject.toml": PACKAGE},
            {"inside": "libs/app"},
            ["./libs/app", "pytest<9"],
        ),
        ({"requirements.txt": "lib==1", "requirements-dev.txt": "pytest==8"}, {}, ["lib==1", "pytest==8"]),
        (
            {"pyproject.toml": POETRY},
            {},
            ["lib<0.5.0,>=0.4.1", 'old<1.3,>=1.2; python_version < "3.10"', "pytest"],
        ),
    ],
)
def test_the_project_and_its_test_dependencies_are_taken(tmp_path, files, choice, taken):
    assert lines(tmp_path, own(tmp_path, files, **choice).case) == taken


@pytest.mark.parametrize(
    ("text", "choice", "said"),
    [
        (APP + '[dependency-groups]\ntest = ["a"]', {"groups": ["tests"]}, "Did you mean test?"),
        (APP + '[dependency-groups]\ntest = ["a"]', {"extras": ["test"]}, "Give --group test."),
        (APP.replace('["lib>=1"]', '"lib"'), {}, "must be a list"),
        (APP.replace(">=1", " 1 2"), {}, "not a requirement"),
    ],
)
def test_a_slip_is_named(tmp_path, text, choice, said):
    with pytest.raises(BadInput, match=said):
        lines(tmp_path, own(tmp_path, {"pyproject.toml": text}, **choice).case)


def test_the_pins_of_a_requirements_file_are_a_lock_and_those_of_pyproject_are_not(tmp_path):
    files = {"pyproject.toml": APP.replace(">=", "=="), "requirements.in": "b[x]<2", "c.txt": "d==1\ne<3"}
    project = own(tmp_path, files | {"requirements.txt": "-c c.txt\nlib==1\nb[x]==1.5"}, command="true")
    assert [file.name for file in project.locks] == ["requirements.txt", "c.txt"]
    assert set(project.unpinned.requirements) == {"lib==1", "lib", "b[x]"}
    assert set(project.unpinned.constraints) == {"b<2", "e<3"}


@pytest.mark.parametrize(
    ("names", "lock"),
    [
        ("pylock.docs.toml pylock.tests.toml pixi.lock", "pylock.tests.toml"),
        ("Pipfile.lock yarn.lock", "Pipfile.lock"),
        ("Pipfile.lock requirements.txt", "requirements.txt"),
        ("pylock.tests.toml requirements.txt pdm.lock", "pdm.lock"),
    ],
)
def test_the_lock_is_chosen_among_several(tmp_path, names, lock):
    project = own(tmp_path, {"pyproject.toml": APP} | dict.fromkeys(names.split(), "lib==1"), command="true")
    assert [file.name for file in project.locks] == [lock]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_pins_change_and_nothing_else_does(encoding, end):
    text = """# a==1.0 was fine
A_b[x] == {0}  # why
c=={0} ; python_version >= '3.8' \\
    --hash=sha256:{1} \\
    --hash=sha256:{2}
    # via a
c==0.1 ; python_version < '3.8'
torch=={0}+cpu
g==={0},<9
d==2.*
e==2
"""
    old, new = (
        text.format(*values).replace("\n", end) for values in (("1.0", "o1", "o2"), ("2.0", "n1", "n2"))
    )
    added = f"f==2.0 \\{end}    --hash=sha256:n1 \\{end}    --hash=sha256:n2{end}"
    versions = dict.fromkeys(["a-b", "c", "d", "f", "g"], "==2.0") | {"torch": "==2.0+cpu"}
    changed = with_pins(old.encode(encoding), versions, ["f"], "3.11.7", lambda *_: ["n2", "n1"])
    assert changed == (new + added).encode(encoding)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"a"', '"a>=2,<3"'),
        ("'A[x] >=1, <4'", "'A[x] >=2, <3'"),
        ('"a (>=1)"', '"a (>=2,<3)"'),
        ("\"a ; os_name == 'posix'\"", "\"a>=2,<3 ; os_name == 'posix'\""),
        ('"a>=1; os_name == \\"posix\\""', '"a>=2,<3; os_name == \\"posix\\""'),
    ],
)
def test_a_range_changes_and_the_layout_does_not(old, new):
    text = "\ufeff[project]\ndependencies = [\n  # first\n  {},  # why\n  'ab>=1',\n]\n[dependency-groups]\ndev = ['a']"
    text = text.replace("\n", "\r\n")
    need = Requirement(tomllib.loads(f"x = {old}")["x"].lower())
    assert with_ranges(text.format(old).encode(), {need: ">=2,<3"}, ()) == text.format(new).encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-16-le"])
def test_mixed_line_ends_and_the_byte_order_stay(encoding):
    text = "\ufeffa=={0}\r\nb (=={0})\n# \x0c\u2028\rc=={0} \\\n ; os_name == 'posix'\r\n"
    changed = with_pins(text.format(1).encode(encoding), dict.fromkeys("abc", "==2"), [], "3.11.7", list)
    assert changed == text.format(2).encode(encoding)


def test_a_range_changes_in_a_file_with_mixed_line_ends():
    text = "[project]\r\nname = 'x'\ndependencies = [\r\n  '{}',\n  'b',\r\n]\n# end\r\n"
    assert with_ranges(text.format("a").encode(), {Requirement("a"): "<2"}, ()) == text.format("a<2").encode()
    with pytest.raises(BadInput, match="does not declare c"):
        with_ranges(text.format("a").encode(), {Requirement("a"): "<2", Requirement("c"): "<2"}, ())


def test_the_pins_that_a_source_file_includes_are_still_a_lock(tmp_path):
    files = {"requirements.txt": "a===1", "requirements-dev.in": "-c requirements.txt\npytest<9"}
    project = own(tmp_path, files | {"requirements-dev.txt": "a==1\npytest==8"})
    assert (set(project.unpinned.requirements), project.unpinned.constraints) == (
        {"a", "pytest"},
        ("pytest<9",),
    )


@pytest.mark.parametrize(
    ("files", "python", "allowed"),
    [
        ({".python-version": "cpython@3.9"}, "3.9", None),
        ({".python-version": "# ours\ncpython-3.10.4-linux-x86_64-gnu"}, "3.10", None),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.9'"}, None, ">=3.9,<4.0"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '>=3.9 <3.11'"}, None, ">=3.9,<3.11"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '~3.8 || ^3.10'"}, None, ">=3.8,<4.0"),
    ],
)
def test_the_declared_python_is_read_in_each_of_its_forms(tmp_path, files, python, allowed):
    case = own(tmp_path, {"requirements.txt": "a==1", **files}, command="true").case
    assert (case.python, case.requires_python) == (python, allowed)


def test_declared_in_a_matrix_is_the_projects_own_range(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        PACKAGE + 'requires-python = ">=3.10"\n' + EXTRAS.replace("torch", "torch<3")
    )
    head = 'project = "."\n[[case]]\nname = "a"\ncommand = "true"\n[axes]\n'
    spec = tmp_path / "m.toml"
    spec.write_text(head + 'lib = "declared"\ntorch = {range = "declared", last = 2}\npython = "declared"')
    axes = {name: (one.range, one.last) for name, (one,) in read_matrix(spec).axes.items()}
    assert axes == {"lib": (">=1", None), "torch": ("<3", 2), "python": (">=3.10", None)}
    spec.write_text(head + 'numpy = "declared"')
    with pytest.raises(BadInput, match="axes.numpy: .* does not declare numpy"):
        read_matrix(spec)


@pytest.mark.parametrize("data", ["[project]\nname = 'a'".encode("utf-16"), b"[project]\rname = 'a'\r"])
def test_a_pyproject_that_is_not_saved_as_toml_requires_is_not_written(data):
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        with_ranges(data, {}, ())
