"""A probe and a build see the user's files as the user does, and nothing that is private or left from a run."""

import os
import subprocess
from dataclasses import replace

import pytest

from orchestrator.spec import files
from orchestrator.spec.case import command_case, read_case
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.stand_in_repository import TAGS
from tests.rigs import docker_images as images
from tests.rigs import wheels
from tests.rigs.repositories import Repository


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def seen(command, folder):
    return files.case_files(command_case(command, folder), [])


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()


@pytest.mark.parametrize("inside", ["a repository", "no repository", "an ignored folder"])
def test_of_the_ignored_files_only_generated_code_and_what_it_reads_is_copied(tmp_path, inside):
    root = tmp_path / "app-main"
    kept = {"app/__init__.py": "open(HERE / 'VERSION'); open(HERE / 'notes.txt', 'w')", "app/api.py": ""}
    generated = ["app/_version.py", "app/VERSION", "app/proto/a_pb2.py", "app/de/app.mo", "made/__init__.py"]
    left = ["app/notes.txt", "app/debug.log", "app/fast.so", "app/model.pt", "app/secrets.py", ".env"]
    left += ["build/lib/app/__init__.py", "runs/1/code.py", "env/pyvenv.cfg", "env/__init__.py", "rows.csv"]
    write(root, kept | dict.fromkeys(generated + left, "") | {"app/local.py": "API_KEY = 'hunter2'"})
    write(root, {".gitignore": "/*\n!/app\n/app/*\n!/app/__init__.py\n!/app/api.py\n"})
    if inside != "no repository":
        git(root if inside == "a repository" else tmp_path, "init", "--quiet")
    if inside == "an ignored folder":
        write(tmp_path, {".gitignore": "*"})

    for copy in (seen("pytest", root), files.project_files(root, [])):
        names = {os.path.relpath(copy.top / name, root) for name in copy.contents if name != TAGS}
        assert names == {*kept, *generated}


def test_an_unpacked_sdist_keeps_what_came_with_it(tmp_path):
    shipped = ["app/fast.c", "app.egg-info/SOURCES.txt", "PKG-INFO", ".gitignore"]
    write(
        tmp_path,
        dict.fromkeys(shipped, "*.c\n*.egg-info\nPKG-INFO\n") | {"setup.py": "use('setuptools_scm')"},
    )
    write(tmp_path, {"app/later.c": ""})
    for name in shipped:
        os.utime(tmp_path / name, (1e9, 1e9))

    assert files.project_files(tmp_path, []).contents.keys() == {*shipped, "setup.py"}


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("read_csv('rows.csv')", {"rows.csv"}),
        ("HERE = Path(__file__).resolve().parent\n(HERE / 'data' / 'a.json').read_text()", {"data/a.json"}),
        ("open(os.path.join(os.path.dirname(__file__), '..', 'above.txt'))", {"../above.txt"}),
        ("open(f'data/{name}.json')", {"data/a.json", "data/b.json"}),
        ("load_from_disk('data')", {"data/a.json", "data/b.json"}),
        ("parser.add_argument('--rows', default='rows.csv')", {"rows.csv"}),
        ("parser.add_argument('--output', default='rows.csv')", set()),
        ("KEPT = 'rows.csv'\nrows = load(KEPT) if exists(KEPT) else frame.to_csv(KEPT)", set()),
        ("open('data/a.json', 'w'); os.listdir('data')", set()),
        (
            "load_dotenv('.env'); os.listdir('.'); os.listdir('..'); print(f'{n}.csv'); get(f'{n}.json')",
            set(),
        ),
        ("row = {'data': batch['data'], 'x': mode == 'data', 'y': 'rows.csv'}", {"rows.csv"}),
        ("open('too_large.bin'); open('x' * 300); glob('**[')", set()),
    ],
)
def test_a_script_gets_the_data_that_it_reads(tmp_path, monkeypatch, code, wanted):
    root = tmp_path / "scripts"
    write(root, dict.fromkeys(["rows.csv", "data/a.json", "data/b.json", ".env", "../above.txt"], ""))
    write(root, {"repro.py": code, ".gitignore": "*.csv", "too_large.bin": "0" * 200})
    monkeypatch.setattr(files, "NAMED_BYTES", 100)

    copy = files.case_files(read_case(root / "repro.py"), [])

    assert {os.path.relpath(copy.top / name, root) for name in copy.contents} == {"repro.py", *wanted}
    assert copy.top / copy.folder == root


def test_a_command_gets_the_ignored_files_that_it_names_as_input(tmp_path):
    write(tmp_path, dict.fromkeys(["a.yaml", "b.yaml", "c.yaml", "d.yaml", "e.yaml"], ""))
    write(tmp_path, {".gitignore": "*.yaml", "train.py": "open('b.yaml')"})

    copy = seen("python train.py --config=a.yaml --out c.yaml > d.yaml", tmp_path)

    assert copy.contents.keys() == {".gitignore", "train.py", "a.yaml", "b.yaml"}


def test_of_a_large_repository_a_command_gets_its_project_and_the_settings_above(tmp_path, monkeypatch):
    own = dict.fromkeys(
        ["app/setup.py", "app/app.py", "app/tests/test_it.py", "pytest.ini", "fixtures.py"], ""
    )
    own["conftest.py"] = "import fixtures"
    Repository(tmp_path / "repo").commit("Start", files=own | {"other/lib/__init__.py": "", "lib.py": ""})
    case = command_case("pytest", tmp_path / "repo/app/tests")

    assert files.case_files(case, [], ["lib"]).contents.keys() == {*own, "other/lib/__init__.py"}
    monkeypatch.setattr(files, "NEAR_FILES", 3)
    copy = files.case_files(replace(case, data={"rows": "/rows"}), [])
    assert (copy.contents.keys(), copy.folder, copy.links) == (own.keys(), "app/tests", {"rows": "/rows"})


def test_a_folder_that_is_a_package_keeps_its_name(tmp_path):
    write(tmp_path / "app", {"__init__.py": "", "../neighbour.txt": ""})

    assert seen("pytest", tmp_path / "app").contents.keys() == {"app/__init__.py"}


def test_a_build_gets_the_tags_and_the_files_above_that_it_names(tmp_path, monkeypatch):
    repository, snapshots = Repository(tmp_path / "repo"), Snapshots(tmp_path / "cache")
    settings = 'readme = "../README.md"\nroot = ".."\nlib = { path = "../lib" }\n'
    repository.commit(
        "One", files={"py/pyproject.toml": settings, "README.md": "", "lib/a.py": ""}, tag="v1.0"
    )
    for tag in ("cli-3.0", "v1.2", "nightly", None):
        repository.commit("More", tag=tag)
    before = snapshots.add(files.project_files(repository.folder / "py", []).contents)
    repository.commit("No file changes")

    copy = files.project_files(repository.folder / "py", [])
    with monkeypatch.context() as in_a_hook:
        in_a_hook.setenv("GIT_DIR", str(repository.folder / ".git"))
        snapshots.copy(before, built := tmp_path / "built")
    (built / "README.md").write_text("as a build may")

    assert (snapshots.add(copy.contents), copy.folder) == (before, "py")
    assert git(built, "ls-files").split() == ["README.md", "py/pyproject.toml"]
    described = [git(built, "describe", "--dirty", f"--match={form}") for form in ("v*", "cli-*")]
    assert [text.partition("-g")[0] for text in described] == ["v1.2-2", "cli-3.0-3"]
    assert "dirty" not in described[0]
    assert repository.git("log", "-1", "--format=%s") == "No file changes"


def test_only_a_command_that_may_ask_git_pays_for_a_repository(tmp_path):
    repository = Repository(tmp_path / "repo")
    repository.commit("Start", files={"app/__init__.py": "# git\nHOME = 'https://github.com/a/b.git'"})

    assert TAGS not in seen("pytest", repository.folder).contents
    assert TAGS in seen("make && git diff --exit-code", repository.folder).contents
    repository.commit("Ask", files={"app/_version.py": "run(['git', 'describe'])"})
    assert TAGS in seen("pytest", repository.folder).contents


@pytest.mark.parametrize(
    "in_image", [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.rigs)]
)
def test_tests_in_a_subfolder_of_a_fresh_clone_see_its_settings_and_what_its_build_generates(
    firstbad, lib, monkeypatch, request, in_image
):
    # The image has no git.
    image = (
        f"--image {request.getfixturevalue('containers').push('app:1', images.plain())}" if in_image else ""
    )
    build = """\
import pathlib, shutil, subprocess
if shutil.which("git"):
    version = subprocess.check_output(["git", "describe"], text=True).strip()[1:]
else:
    version = pathlib.Path("PKG-INFO").read_text().split()[-1]
pathlib.Path("src/app/_version.py").write_text(f"VERSION = {version!r}")
pathlib.Path("PKG-INFO").write_text(f"Metadata-Version: 2.1\\nName: app\\nVersion: {version}\\n")
"""
    project = wheels.project("app", "0", "from app._version import VERSION", before_build=build)
    del project["PKG-INFO"]
    project["settings.txt"] = "1.2.3"
    project["tests/check.py"] = (
        "import sys; sys.path.insert(0, '../src'); import app, lib\n"
        "assert '/src/' in app.__file__ and app.VERSION == open('../' + 'settings.txt').read(); lib.work()"
    )
    repository = Repository(firstbad.folder / "app-main")
    repository.commit("Start", files=project | {".gitignore": "_version.py\n.firstbad\n"}, tag="v1.2.3")
    monkeypatch.chdir(repository.folder / "tests")

    done = firstbad.json(f"bisect -p lib --good 1.4 --bad 1.5 --no-fix --with .. {image} -- python check.py")

    assert (done["first_bad"], done["signature"]) == ("1.5", "ValueError: the bug")
    assert not (repository.folder / "src/app/_version.py").exists()
