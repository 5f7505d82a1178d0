"""`firstbad blame` with a git revision as a side."""

import pytest

from tests.rigs.projects import FINE, broken, publish, pyproject, suite_of, uv_in, write_package
from tests.rigs.repositories import IDENTITY, Repository

UNITTEST = "-- python -m unittest"


@pytest.fixture
def repository(firstbad, index, monkeypatch):
    """A project with a module `own`, whose requirements.txt pins `lib` 1.0. `lib` breaks from 1.2 on."""
    publish(index, "lib", FINE, FINE + "NEW = 1\n", broken("lib's bug"), broken("lib's bug"))
    found = Repository(firstbad.folder / "app")
    monkeypatch.chdir(found.folder)
    files = {"requirements.txt": "lib==1.0\n", "own.py": FINE, "test_app.py": suite_of("lib", "own")}
    found.commit("Start", files=files | {".gitignore": ".firstbad\n"}, tag="v1")
    return found


def causes(done):
    return {
        test.rpartition("_")[2]: [(one["name"], one["first_bad"]) for one in cause["culprits"]]
        for cause in done["failures"]
        for test in cause["tests"] or [""]
    }


def everything_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".firstbad" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


@pytest.mark.slow
def test_a_package_and_a_commit_each_get_their_own_test_and_the_repository_is_untouched(firstbad, repository):
    repository.commit("Bump", files={"requirements.txt": "lib==1.3\n"})
    culprit = repository.commit("Tidy", files={"own.py": broken("my bug")})
    repository.commit("Move the lines", files={"own.py": "\n\n" + broken("my bug")})
    before = everything_in(repository.folder)
    done = firstbad.json("blame --good HEAD~3", UNITTEST)
    assert causes(done) == {"lib": [("lib", "1.2")], "own": [("your project", culprit)]}
    assert (done["commit"], done["commit_title"], done["already_failing"]) == (culprit, "Tidy", [])
    assert f"lib 1.2 and your commit {culprit[:10]}" in done["headline"] and done["constraints"] == [
        "lib==1.1"
    ]
    assert everything_in(repository.folder) == before


@pytest.mark.slow
def test_a_bump_in_pyproject_is_the_packages_doing_though_the_old_code_forbids_it(
    firstbad, index, monkeypatch
):
    publish(index, "lib", FINE, broken())
    repository = Repository(firstbad.folder / "app")
    monkeypatch.chdir(repository.folder)
    for version, branch in [("1.0", "main"), ("1.1", "bump")]:
        if branch != "main":
            repository.branch(branch)
        write_package(firstbad, "app", "app", [f"lib=={version}"], code="from lib import work")
        uv_in(repository.folder, "lock")
        repository.commit(f"Use {version}")
    done = firstbad.json("blame --good main -- python -c", ["import app; app.work()"])
    assert causes(done) == {"": [("lib", "1.1")]} and done["commit"] is None
    assert done["note_codes"][0] == "packages_did_it"


@pytest.mark.slow
def test_a_failure_that_takes_the_new_code_and_the_new_package_names_both(firstbad, repository):
    culprit = repository.commit(
        "Check", files={"own.py": "import lib\ndef work():\n    assert not hasattr(lib, 'NEW')"}
    )
    repository.commit("Bump", files={"requirements.txt": "lib==1.1\n"})
    done = firstbad.json("blame --good v1", UNITTEST)
    assert [(one["name"], one["first_bad"]) for one in done["culprits"]] == [
        ("lib", "1.1"),
        ("your project", culprit),
    ]
    assert done["note_codes"][0] == "both_did_it"


@pytest.mark.slow
def test_uncommitted_work_is_named_and_an_untracked_reproducer_runs_at_every_revision(firstbad, repository):
    repository.commit("Nothing")
    (repository.folder / "own.py").write_text(broken())
    (repository.folder / "repro.py").write_text("import own\nown.work()\n")
    assert firstbad("blame repro.py --good v1").out.startswith("The culprit is your uncommitted changes.")


@pytest.mark.slow
def test_a_new_test_that_never_passed_blames_no_commit(firstbad, repository):
    repository.commit("Add a test", files={"test_two.py": suite_of("two"), "two.py": broken()})
    done = firstbad.json("blame --good v1", UNITTEST, code=3)
    assert done["culprits"] == [] and "test_two.Test.test_two is new since" in done["reason"]


@pytest.mark.slow
def test_a_revision_without_a_lock_gets_the_packages_of_its_date(firstbad, repository, monkeypatch):
    monkeypatch.setitem(IDENTITY, "GIT_COMMITTER_DATE", "2011-12-01T00:00:00Z")
    repository.commit("Unpin", files={"requirements.txt": "lib\n"})
    done = firstbad.json("blame --good HEAD", ["--", "python", "-c", "import lib; lib.NEW; lib.work()"])
    assert done["culprits"] == [{"name": "lib", "good": "1.1", "bad": "1.3", "first_bad": "1.2"}]
    assert "2011-12-01" in done.note("revision_dated")


def test_an_unknown_revision_a_shallow_clone_and_a_stale_lock_say_what_to_do(
    firstbad, repository, monkeypatch
):
    repository.commit("Second")
    assert "not a revision" in (said := firstbad("blame --good mian", UNITTEST, code=2).err)
    assert "Did you mean main?" in said
    (repository.folder / "pyproject.toml").write_text(pyproject(["lib>=1.1"]))
    assert "requirements.txt does not fit the project" in firstbad("blame --good v1", UNITTEST, code=2).err
    repository.git("clone", "--depth=1", repository.folder.as_uri(), "../shallow")
    monkeypatch.chdir(firstbad.folder / "shallow")
    assert "git fetch --unshallow" in firstbad("blame --good HEAD~1", UNITTEST, code=2).err


@pytest.mark.slow
def test_one_error_on_two_lines_of_an_installed_project_is_two_failures(firstbad, index, monkeypatch):
    repository = Repository(firstbad.folder / "app")
    monkeypatch.chdir(repository.folder)
    commits = []
    for first, second in [("get", "get"), ("pop", "get"), ("pop", "get"), ("get", "pop")]:
        code = "\n" * len(commits) + f"def work():\n    a = dict().{first}(1)\n    b = dict().{second}(1)\n"
        write_package(firstbad, "app", "app", [], code=code)
        commits.append(repository.commit("Edit"))
    done = firstbad.json("blame --good HEAD~3 -- python -c", ["import app; app.work()"])
    assert (done["result"], done["commit"]) == ("range", None)


@pytest.mark.slow
def test_a_release_that_skips_a_test_is_named_and_a_test_that_a_commit_removes_is_not(firstbad, repository):
    guarded = "try: lib.work()\n        except ValueError: self.skipTest('unsupported')"
    suite = suite_of("lib").replace("lib.work()", guarded)
    repository.commit("Guard", files={"test_app.py": suite, "test_own.py": suite_of("own")})
    repository.commit("Bump", files={"requirements.txt": "lib==1.3\n", "test_own.py": ""})
    assert causes(firstbad.json("blame --good HEAD~1", UNITTEST)) == {"lib": [("lib", "1.2")]}
