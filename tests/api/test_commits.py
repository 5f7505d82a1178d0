"""From releases to commits, on generated repositories."""

import re

import pytest

from tests.rigs.repositories import BAD, GOOD, Repository, project

RELEASES = "bisect repro.py -p lib --good 1.0 --bad 2.0 --commits --as-of today --jobs 1"


@pytest.fixture
def repo(firstbad, index, tmp_path):
    firstbad.write("repro.py", "import lib\nlib.work()\n")
    return Repository(tmp_path / "repo")


def release(index, repo):
    for version, code in (("1.0", GOOD), ("2.0", BAD)):
        index.add("lib", version, code, urls=[f"Source Code, {repo.folder.as_uri()}"])


def between(firstbad, repo, good, bad, code=0):
    options = f"bisect repro.py -p lib --good {good} --bad {bad} --as-of today --jobs 1 --repo"
    return firstbad.json(options, repo.folder, code=code)


@pytest.mark.soak
@pytest.mark.usefixtures("no_guess")
def test_finds_the_commit_in_a_merged_branch_past_a_release_branch_and_a_broken_build(firstbad, index, repo):
    repo.start()
    repo.branch("stable")
    repo.commit("Release 1.0", files={"NEWS": "1.0"}, tag="v1.0")
    repo.branch("feature", "main")
    repo.commit("Break the build", builds=False)
    repo.commit("Mend the build", builds=True)
    culprit = repo.commit("Break it", BAD)
    repo.merge("feature")
    repo.git("tag", "lib-2.0.0")
    (repo.folder / "src/lib/__init__.py").write_text("work in progress")
    before = repo.git("status", "--porcelain=2", "--branch"), repo.git("for-each-ref")
    release(index, repo)

    done = firstbad.json(RELEASES)
    assert (done["result"], done["first_bad"], done["commit"]) == ("found", "2.0", culprit)
    assert "uninstallable" in {probe["outcome"] for probe in done["probes"]}
    assert before == (repo.git("status", "--porcelain=2", "--branch"), repo.git("for-each-ref"))
    shown = firstbad("show", done["id"]).out
    assert f"{culprit[:10]}   Break it" in shown and "+    raise ValueError('the bug')" in shown


@pytest.mark.slow
def test_a_merge_is_named_only_if_both_its_parents_pass(firstbad, repo):
    code = "import importlib.util as u\ndef work():\n    assert not (u.find_spec('lib.a') and u.find_spec('lib.b'))\n"
    start = repo.start(code)
    repo.commit("Add a", files={"src/lib/a.py": ""})
    repo.branch("feature", start)
    other = repo.commit("Add b", files={"src/lib/b.py": ""})
    merge = repo.merge("feature")

    done = between(firstbad, repo, start[:8], "HEAD")
    assert (done["result"], done["commit"], done["first_bad"]) == ("found", merge, merge)
    assert done["headline"] == f"lib {merge[:10]} is the first bad commit."
    assert {step["mark"] for step in done["steps"] if step["value"] == other} == {"good"}
    report = firstbad("show --markdown", done["id"]).out
    assert re.search(rf"lib @ git\+file://…/path-\w+@{merge}", report) and str(repo.folder) not in report


@pytest.mark.slow
def test_a_merge_whose_branch_does_not_build_is_not_named(firstbad, repo):
    start = repo.start()
    repo.branch("feature")
    unbuilt = repo.commit("Break both", BAD, builds=False)
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "--no-commit", "feature")
    repo.commit("Merge, and mend the build", builds=True)

    done = between(firstbad, repo, start, "main")
    assert (done["result"], done["commit"], done["untested"]) == ("range", None, [unbuilt])


@pytest.mark.slow
def test_a_commit_that_does_not_build_at_the_boundary_leaves_a_range(firstbad, index, repo):
    start = repo.start()
    repo.git("tag", "1.0")
    repo.commit("Break both", BAD, builds=False)
    mended = repo.commit("Mend the build", builds=True, tag="2.0")
    release(index, repo)

    out = firstbad(RELEASES).out
    assert out.startswith("lib 2.0 is the first bad version.")
    assert f"{start[:10]}..{mended[:10]}" in out and "one of 2 commits" in out
    assert "Mend the build" not in out


@pytest.mark.slow
def test_a_fix_that_only_the_release_branch_got_blames_no_commit(firstbad, index, repo):
    repo.start(BAD)
    repo.commit("Release 2.0", tag="v2.0")
    repo.branch("stable", "main~1")
    fix = repo.commit("Mend it", GOOD, tag="v1.0")
    release(index, repo)

    done = firstbad.json(RELEASES)
    assert done["commit"] is None
    assert f"{fix[:10]} (Mend it)" in done.note("no_commit_named")


@pytest.mark.slow
def test_each_failing_test_gets_its_own_commit(firstbad, repo):
    firstbad.write(
        "test_a.py",
        """
        import lib, unittest
        class A(unittest.TestCase):
            def test_old(self): self.fail()
            def test_a(self): lib.a
            def test_b(self): lib.b
        """,
    )
    start = repo.start("a = b = 1")
    drops_b, drops_a = repo.commit("Drop b", "a = 1"), repo.commit("Drop a", "c = 1")
    options = f"bisect -p lib --good {start} --as-of today --repo {repo.folder} -- python -m unittest"
    done = firstbad.json(options)
    assert (done["commit"], done["already_failing"]) == (drops_b, ["test_a.A.test_old"])
    assert [one["first_bad"] for one in done["failures"]] == [drops_b, drops_a]


@pytest.mark.slow
def test_finds_a_fix_in_a_folder_of_a_monorepo(firstbad, index, tmp_path):
    firstbad.write("repro.py", "import lib\nlib.work()\n")
    repo = Repository(tmp_path / "repo", "packages/lib")
    (repo.folder / "pyproject.toml").write_text('[project]\nname = "workspace"\nversion = "1"\n')
    start = repo.start(BAD)
    fix = repo.commit("Mend it", GOOD)

    done = between(firstbad, repo, "HEAD", start)
    assert (done["commit"], done["last_bad"], done["first_fixed"]) == (fix, start, fix)


@pytest.mark.slow
def test_each_commit_gets_the_dependencies_that_it_asks_for(firstbad, index, repo):
    def code(version, body):
        return f"from core import api{version}\n{body}"

    for version, body in ((1, GOOD), (2, BAD)):
        index.add("core", str(version), f"api{version} = 1")
        index.add("lib", f"{version}.0", code(version, body), requires=[f"core=={version}"])
    repo.start(code(1, GOOD), requires=["core==1"])
    repo.git("tag", "v1.0")
    culprit = repo.commit("Break it", code(1, BAD))
    repo.commit("Move to core 2", files=project(code(2, BAD), ["core==2"]), tag="v2.0")

    assert firstbad.json(RELEASES, "--repo", repo.folder)["commit"] == culprit


@pytest.mark.slow
def test_the_answer_about_releases_stands_without_a_repository_or_its_tags(firstbad, lib, tmp_path):
    pair = "bisect repro.py -p lib --good 1.4 --bad 1.5 --no-fix --commits"
    done = firstbad.json(pair)
    assert (done["first_bad"], done["commit"]) == ("1.5", None)
    assert "--repo" in done.note("no_commit_sought")
    repo = Repository(tmp_path / "repo")
    start = repo.start()
    assert "lib 1.4" in firstbad.json(pair, "--repo", repo.folder).note("no_commit_sought")

    for options, message in [
        (f"-p lib --good 1.4 --repo {tmp_path}/nowhere", "is not a git repository"),
        (f"-p lib --good {start} --bad abcdef12 --repo {repo.folder}", "no commit, tag or branch called"),
        (f"-p lib --good {start} --bad main --repo {repo.folder}", "are both"),
        (f"-p lib --bad {start} --repo {repo.folder}", "needs --good"),
        ("--axis python --good 3.11 --commits", "--commits is for a package"),
    ]:
        assert message in " ".join(firstbad("bisect repro.py", options, code=2).err.split())


@pytest.mark.slow
def test_torch_goes_down_to_two_nightlies_and_their_commits(firstbad, index, tmp_path):
    """The PyTorch index is a stand-in, with wheels that are only named torch."""
    repo = Repository(tmp_path / "pytorch")

    def publish(version, code, commit, at):
        files = {"torch/version.py": f"git_version = '{commit}'\n"}
        index.add("torch", f"{version}+cpu", code, files=files, at=at)

    main, nightly = [], []
    for day, code in enumerate((GOOD, GOOD, BAD), 1):
        main.append(repo.commit(f"Work of day {day}"))
        nightly.append(repo.commit(f"2025-11-0{day} nightly release ({main[-1]})"))
        publish(f"2.10.0.dev2025110{day}", code, nightly[-1], "nightly/cpu")
    publish("2.9.0", GOOD, "a" * 40, "cpu")
    publish("2.10.0", BAD, "b" * 40, "cpu")
    firstbad.write("repro.py", "import torch\ntorch.work()\n")

    options = "bisect repro.py -p torch --good 2.9.0 --bad 2.10.0 --cuda cpu --commits"
    out = " ".join(firstbad(options).out.split())
    assert "after 2.10.0.dev20251102 and no later than 2.10.0.dev20251103" in out
    assert f"/compare/{nightly[1]}...{nightly[2]}" in out
    assert f"{main[1][:10]}..{main[2][:10]}" in firstbad(options, "--repo", repo.folder).out
