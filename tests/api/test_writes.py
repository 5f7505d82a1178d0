"""What `upgrade --write`, `bounds --write` and `--constraints` leave behind, with real uv."""

import pytest

from tests.rigs import pythons, wheels
from tests.rigs.projects import FINE, broken, locked_versions, publish, pyproject, uv_in

slow = pytest.mark.slow
USE_A = ["--", "python", "-c", "import a; a.work()"]


def reasons(done):
    return {package["name"]: package["reason"] for package in done["held_back"]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("*.*") if path.is_file()}


@slow
def test_a_pin_moves_forwards_to_a_version_that_exists_or_stays(firstbad, index):
    releases = {
        "a": "1.0+corp 1.1 1.1+corp 1.2",
        "early": "1.0 2.0rc1",
        "pulled": "1.0",
        "b": "1.0",
        "c": "1.0 1.1",
    }
    for name, versions in releases.items():
        for version in versions.split():
            index.add(name, version, FINE)
    index.add("pulled", "1.1", yanked=True)
    index.add("a", "1.2+corp", FINE, yanked=True)
    index.add("b", "2.0", requires=["c<1.1"])
    text = "a=={}+corp\nearly==2.0rc1\npulled==1.1\nb==1.0\nc==1.1\n"
    file = firstbad.write("requirements.txt", text.format("1.0"))
    done = firstbad.json("upgrade --write", USE_A)
    assert file.read_text() == text.format("1.1")
    assert reasons(done) == {"a": "The newest has no +corp build.", "b": "It would take c back."}


@slow
def test_a_pin_from_after_the_cut_off_stays(firstbad, index):
    for name in "ab":
        publish(index, name, FINE, FINE, FINE, FINE)
    firstbad.write("pyproject.toml", pyproject(["a", "b"], '[tool.uv]\nexclude-newer = "2011-12-01"'))
    file = firstbad.write("requirements.txt", "a==1.2\nb==1.0\n")
    firstbad("upgrade --write", USE_A)
    assert file.read_text() == "a==1.2\nb==1.1\n"


@slow
def test_torch_keeps_its_build_and_gets_a_release_that_has_it(firstbad, index):
    for version in ("2.0", "2.1", "2.2"):
        index.add("torch", version)
    for version in ("2.0+cpu", "2.1+cpu"):
        index.add("torch", version, at="cpu")
    file = firstbad.write("requirements.txt", f"--extra-index-url {index.torch}/cpu\ntorch==2.0+cpu\n")
    firstbad("upgrade --write -- python -c pass")
    assert file.read_text().endswith("\ntorch==2.1+cpu\n")


@slow
def test_the_pins_of_files_that_are_not_the_projects_to_write_hold(firstbad, index):
    for name in ("a", "outside", "linked", "sealed"):
        publish(index, name, FINE, FINE)
    shared, target = (firstbad.write(f"../{name}.txt", f"{name}==1.0\n") for name in ("outside", "linked"))
    (firstbad.folder / "link.txt").symlink_to(target)
    firstbad.write("sealed.txt", "sealed==1.0\n").chmod(0o444)
    text = "-c ../outside.txt\n-r link.txt\n-r sealed.txt\noutside==1.0\na=={}\n"
    file = firstbad.write("requirements.txt", text.format("1.0"))
    done = firstbad.json("upgrade --write", USE_A)
    assert done["written"] == [str(file)] and file.read_text() == text.format("1.1")
    assert (shared.read_text(), target.read_text()) == ("outside==1.0\n", "linked==1.0\n")
    assert reasons(done)["sealed"] == "sealed.txt pins it, and is read-only."


def test_a_read_only_file_is_refused_before_anything_runs(firstbad, index):
    for name, text in {"requirements.txt": "a==1.0", "pyproject.toml": pyproject(["a"]), "c.txt": ""}.items():
        firstbad.write(name, text).chmod(0o444)
    for command in ("upgrade --write", "bounds --write", "blame --good 2020-01-01 --constraints c.txt"):
        assert "is read-only" in firstbad(command, USE_A, code=2).err
    assert not index.requests


@slow
def test_an_upgrade_stays_within_the_files_that_include_it(firstbad, index):
    publish(index, "a", FINE, FINE, FINE, FINE, broken(), FINE)
    index.add("server", "1.0", requires=["a<1.5,!=1.3"])
    file = firstbad.write("requirements.txt", "a==1.0\n")
    firstbad.write("deploy/base.in", "-c ../requirements.txt\n")
    firstbad.write("deploy/eu/prod.txt", "-r ../base.in\nserver==1.0\n")
    firstbad.write("README.txt", "Start a file with\n-r requirements.txt\nto build on ours.\n")
    done = firstbad.json("upgrade --write", USE_A)
    assert file.read_text() == "a==1.2\n"
    assert reasons(done)["a"] == (
        "1.4 breaks the command. deploy/eu/prod.txt cannot have 1.3. "
        "Beyond 1.4: deploy/eu/prod.txt cannot have a newer one."
    )

    file.write_text("a==1.0\n")
    firstbad.write("deploy/eu/prod.txt", "-r ../../requirements.txt\nprivate==1.0\n")
    done = firstbad.json("upgrade --write", USE_A, code=2)
    assert "deploy/eu/prod.txt" in done["not_written"] and "a==1.5" in done["not_written"]
    assert file.read_text() == "a==1.0\n"


@slow
def test_pins_move_though_the_project_is_built_from_them_and_its_ranges_are_named(firstbad, index):
    for name in "abc":
        publish(index, name, FINE, FINE, FINE)
    reading = (
        "import pathlib\nlines = [*open('requirements.txt').read().split(), 'b<1.2']\n"
        "pathlib.Path('PKG-INFO').write_text(open('HEAD').read() + ''.join(f'Requires-Dist: {l}\\n' for l in lines))"
    )
    files = wheels.project("app", "1.0", before_build=reading)
    files["HEAD"] = files.pop("PKG-INFO")
    files["pyproject.toml"] += '[project]\nname = "app"\nversion = "1.0"\ndynamic = ["dependencies"]\n'
    for name, text in files.items():
        firstbad.write(name, text)
    file = firstbad.write("requirements.txt", "a==1.0\nb==1.0\nc==1.0\n")
    firstbad.write("requirements.in", "c<1.1\n")
    firstbad.write("deploy/prod.txt", "-r ../requirements.txt\n.\n")
    done = firstbad.json("upgrade --write", USE_A)
    assert file.read_text() == "a==1.2\nb==1.1\nc==1.0\n"
    assert [tuple(kept.values()) for kept in done["kept_out"]] == [
        ("b", "1.1", "1.2", "b<1.2", "the metadata of app"),
        ("c", "1.0", "1.2", "c<1.1", "requirements.in"),
    ]


@slow
def test_a_line_for_another_platform_still_resolves(firstbad, index):
    publish(index, "a", FINE, FINE, FINE)
    index.add("windows", "1.0", requires=["a<1.2"])
    text = "a=={}\nwindows==1.0 ; sys_platform == 'win32'\n"
    file = firstbad.write("requirements.txt", text.format("1.0"))
    firstbad("upgrade --write", USE_A)
    assert file.read_text() == text.format("1.1")


@slow
@pytest.mark.parametrize("declared_in", ["header", "requires-python", "poetry"])
def test_the_set_still_installs_on_the_declared_python(firstbad, index, declared_in):
    publish(index, "a", FINE, FINE, {"python": ">=3.11"})
    header = "# This file is autogenerated by pip-compile with Python 3.9\n" * (declared_in == "header")
    firstbad.write("requirements.txt", f"{header}a==1.0\n")
    if declared_in == "header":
        pythons.installed("3.9")
    elif declared_in == "requires-python":
        firstbad.write("pyproject.toml", pyproject(["a"]).replace("3.11", "3.9"))
    else:
        firstbad.write(
            "pyproject.toml", '[tool.poetry]\npackage-mode = false\ndependencies = {python = "^3.9", a = "*"}'
        )
        firstbad.write(
            "poetry.lock", '[[package]]\nname = "a"\nversion = "1.0"\ngroups = ["main"]\n[metadata]\n'
        )
    done = firstbad.json("upgrade --write", USE_A)
    assert done["constraints"] == ["a==1.1"]
    assert "Python 3.9" in reasons(done)["a"] if not header else done["python"].startswith("3.9.")


@slow
def test_a_group_that_was_not_run_is_not_moved_to_make_room(firstbad, index):
    publish(index, "a", FINE)
    index.add("sphinx", "1.0", requires=["a<1.2"])
    groups = '[dependency-groups]\ndocs = ["sphinx"]\n[tool.uv.workspace]\nmembers = ["site"]'
    firstbad.write("pyproject.toml", pyproject(["a"], groups))
    firstbad.write("site/pyproject.toml", pyproject(["a!=1.2"], name="site"))
    uv_in(firstbad.folder, "lock")
    lock = firstbad.folder / "uv.lock"
    lock.write_bytes(lock.read_bytes().replace(b"\n", b"\r\n").replace(b"\r\n", b"\n", 1))
    publish(index, "a", FINE, FINE, first=1)
    index.add("sphinx", "2.0")
    assert "a 1.1 1.2 a!=1.2 site/pyproject.toml" in " ".join(firstbad("upgrade --write", USE_A).out.split())
    assert locked_versions(firstbad.folder) == {"a": "1.1", "sphinx": "1.0"}
    assert lock.read_bytes().count(b"\n") == lock.read_bytes().count(b"\r\n") + 1


@pytest.mark.soak
@slow
@pytest.mark.parametrize(("locked_at", "moved_to"), [(1, "1.1"), (4, "1.2")])
def test_bounds_keeps_uv_lock_in_step_and_moves_only_what_it_must(firstbad, index, locked_at, moved_to):
    sources = [FINE, FINE, FINE, broken(), broken()]
    publish(index, "a", *sources[: locked_at + 1])
    publish(index, "b", FINE)
    firstbad.write("pyproject.toml", pyproject(["a", "b"]))
    uv_in(firstbad.folder, "lock")
    publish(index, "a", *sources[locked_at + 1 :], first=locked_at + 1)
    publish(index, "b", FINE, first=1)
    assert len(firstbad.json("bounds --write -p a", USE_A, code=1)["written"]) == 2
    assert locked_versions(firstbad.folder) == {"a": moved_to, "b": "1.0"}
    uv_in(firstbad.folder, "lock", "--check")


@slow
@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"poetry.lock": '[[package]]\nname = "a"\nversion = "1.1"\n[metadata]\ncontent-hash = "0"'},
            "`poetry lock`",
        ),
        ({"requirements.txt": "a==1.0"}, "requirements.txt pins a 1.0"),
        ({"pyproject.toml": pyproject(["a"], '[dependency-groups]\nold = ["a<1.1"]')}, "--group=old"),
        ({"pyproject.toml": pyproject(["a"]).replace("3.11", "3.9")}, "on Python 3.9"),
    ],
)
def test_bounds_writes_nothing_that_would_break_the_project(firstbad, index, files, said):
    publish(index, "a", broken(), {"python": ">=3.10"})
    for name, text in {"pyproject.toml": pyproject(["a"]), **files}.items():
        firstbad.write(name, text)
    before = contents(firstbad.folder)
    done = firstbad.json("bounds --write", USE_A, code=1)
    assert said in done["not_written"] and "`a>=1.1`" in done["not_written"]
    assert contents(firstbad.folder) == before


@slow
def test_a_way_out_is_not_written_if_a_file_that_includes_it_would_not_resolve(firstbad, index):
    index.add("a", "1.1", FINE)
    index.add("a", "1.1+corp1", broken(), uploaded="2022-01-01")
    firstbad.write("repro.py", "import a; a.work()")
    blame = "blame repro.py --with a --good 2021-01-01 --constraints constraints.txt"
    firstbad.write("requirements.txt", "-c constraints.txt\na==1.1+corp1\n")
    assert "requirements.txt would no longer resolve" in firstbad.json(blame, code=2).err
    assert not (firstbad.folder / "constraints.txt").exists()
    firstbad.write("requirements.txt", "-c constraints.txt\na\n")
    firstbad(blame)
    assert "a==1.1\n" in uv_in(firstbad.folder, "pip", "compile", "requirements.txt")
    assert firstbad.json("bisect repro.py -p a --good 1.1")["ways_out"] == ["a<=1.1,!=1.1+corp1"]
