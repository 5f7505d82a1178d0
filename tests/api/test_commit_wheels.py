"""Commits of heavy packages: wheels from an address, a build command in a kept checkout, and delisted nightlies."""

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec.case import commit_wheels
from tests.rigs.repositories import BAD, GOOD, Repository

EXTENSION = {
    ".gitignore": "*.o\n*.so\ndist/\n",
    "pyproject.toml": "[build-system]\nrequires = []\n",
    # Nothing says that answer.o depends on answer.h.
    "Makefile": (
        "wheel: lib.so\n\tpython pack.py\n"
        "lib.so: module.o answer.o\n\t$(CC) -shared -o $@ $^\n"
        '%.o: %.c\n\techo $< >> "$$COMPILED"\n'
        "\t$(CC) -fPIC -c $< -I$$(python -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')\n"
    ),
    "module.c": """
        #include <Python.h>
        int answer(void);
        static PyObject *work(PyObject *self, PyObject *none) { return PyLong_FromLong(answer()); }
        static PyMethodDef methods[] = {{"work", work, METH_NOARGS}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "lib", 0, -1, methods};
        PyMODINIT_FUNC PyInit_lib(void) { return PyModule_Create(&module); }
    """,
    "answer.h": "#define BASE 1\n",
    "pack.py": (
        "import os, zipfile\nos.makedirs('dist', exist_ok=True)\n"
        "with zipfile.ZipFile('dist/lib-0-py3-none-any.whl', 'w') as wheel:\n"
        "    wheel.write('lib.so')\n"
        "    wheel.writestr('lib-0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: lib\\nVersion: 0\\n')\n"
        "    wheel.writestr('lib-0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\n')\n"
        "    wheel.writestr('lib-0.dist-info/RECORD', 'lib.so,,\\nlib-0.dist-info/METADATA,,\\n')\n"
    ),
}


def answer(expression, remark=""):
    return {"answer.c": f'#include "answer.h"\nint answer(void) {{ return {expression}; }} // {remark}\n'}


@pytest.fixture
def repo(firstbad, index, tmp_path):
    firstbad.write("repro.py", "import lib\nassert lib.work() == 1\n")
    index.add("pip", "1")
    return Repository(tmp_path / "repo")


def search(firstbad, repo, good, *options, code=0):
    start = f"bisect repro.py -p lib --good {good} --as-of today --repo {repo.folder}"
    return firstbad.json(start, *options, code=code)


@pytest.mark.slow
def test_wheels_from_an_address_reach_the_commit_past_one_that_has_none(firstbad, index, repo):
    """Every wheel has the release's own file name, and nothing in the repository can be built."""
    commits = [repo.commit(f"Change {number}") for number in range(7)]
    repo.git("tag", "v1.0", commits[0])
    index.fail(repo.commit("Release, with no wheel", tag="v2.0"), 404)
    index.add("lib", "1.0", GOOD)
    index.add("lib", "2.0", BAD)
    index.fail(f"{commits[3]}", 404)
    for number, commit in enumerate(commits):
        index.add("lib", "2.0", f"{GOOD if number < 5 else BAD}# {number}", at=commit)
    template = f"{index.torch}/{{commit}}"
    firstbad.write(
        "repro.py",
        f"# /// script\n# [tool.firstbad.commits.lib]\n# wheels = '{template}'\n# ///\nimport lib\nlib.work()\n",
    )

    done = search(firstbad, repo, "1.0", "--jobs 1")
    assert (done["first_bad"], done["commit"]) == ("2.0", commits[5])

    index.fail(f"{commits[4]}", 404)
    done = search(firstbad, repo, commits[0], "--commit-wheels", f"{template}/lib/lib-2.0-py3-none-any.whl")
    assert (done["result"], done["commit"], done["untested"]) == ("range", None, commits[3:5])
    assert "lib @ " in firstbad("show --markdown", done["id"]).out
    assert (
        "has no wheel at" in {probe["outcome"]: probe["reason"] for probe in done["probes"]}["uninstallable"]
    )

    # All that has a wheel passes, which says nothing of the end that has none.
    assert search(firstbad, repo, commits[0], "--bad", commits[4], code=3)["result"] == "inconclusive"


@pytest.mark.soak
def test_a_failing_build_command_or_a_dead_address_is_an_error_with_its_log(firstbad, index, repo):
    start = repo.start()
    repo.commit("Break it", BAD)
    index.fail("/dead/", 400)
    for option, value, reason in [
        ("--commit-build", "echo 'no such flag' >&2; exit 7", "exited with 7"),
        ("--commit-build", "echo 'no such flag'", "one wheel of lib in dist/"),
        ("--commit-wheels", f"{index.root}/dead/{{commit}}", "Cannot list"),
    ]:
        done = search(firstbad, repo, start, option, [value], code=4)
        assert (done["result"], done["commit"], done["culprits"]) == ("inconclusive", None, [])
        assert all(probe["outcome"] == "error" and reason in probe["reason"] for probe in done["probes"])
        if option == "--commit-build":
            assert "\nno such flag" in firstbad("show", done["probes"][0]["id"], "--log").out


@pytest.mark.slow
def test_a_build_command_compiles_only_what_changed_and_reaches_the_commit(firstbad, repo, tmp_path):
    commits = [
        repo.commit(f"Change {number}", files=EXTENSION | answer("BASE" if number < 3 else "2", number))
        for number in range(8)
    ]
    compiled = tmp_path / "compiled"
    done = search(firstbad, repo, commits[0], "--commit-build", [f"COMPILED={compiled} make"])
    assert done["commit"] == commits[3]
    files = compiled.read_text().split()
    # From scratch: the two ends, and the two that the answer rests on.
    assert files.count("module.c") == 4 < files.count("answer.c") - 2


@pytest.mark.soak
def test_a_header_that_the_build_does_not_track_misleads_nobody(firstbad, repo, tmp_path):
    start = repo.commit("Start", files=EXTENSION | answer("BASE"))
    culprit = repo.commit("Change the header", files={"answer.h": "#define BASE 2\n"})
    repo.commit("Change nothing")
    repo.commit("Reword a comment", files=answer("BASE", "the answer"))
    done = search(firstbad, repo, start, "--commit-build", [f"COMPILED={tmp_path}/compiled make"])
    assert done["commit"] == culprit


@pytest.mark.soak
def test_a_header_that_the_build_does_not_track_hides_no_change_in_a_value(firstbad, repo, tmp_path):
    firstbad.write("repro.py", "import lib\nprint(lib.work())\n")
    start = repo.commit("Start", files=EXTENSION | answer("BASE"))
    culprit = repo.commit("Change the header", files={"answer.h": "#define BASE 2\n"})
    repo.commit("Change nothing")
    build = f"COMPILED={tmp_path}/compiled make"
    assert search(firstbad, repo, start, "--compare output --commit-build", [build])["commit"] == culprit


@pytest.mark.parametrize(
    ("address", "command", "message"),
    [
        ("https://host/{commit}", "make", "either"),
        (" ", None, "either"),
        ("https://host/wheels", None, "Put {commit} into"),
        ("https://host/{sha}", None, "not an http address"),
        ("/wheels/{commit}", None, "not an http address"),
        ("https://me:hunter2@host/{commit}", None, "netrc"),
    ],
)
def test_a_source_of_wheels_that_cannot_work_is_refused(address, command, message):
    with pytest.raises(BadInput) as refused:
        commit_wheels(address, command)
    assert message in str(refused.value) and "hunter2" not in str(refused.value)


@pytest.mark.soak
def test_a_delisted_nightly_stays_a_candidate_while_its_address_answers(firstbad, index):
    """The PyTorch index is a stand-in, with wheels that are only named torch."""
    for day, code in enumerate((GOOD, GOOD, BAD, BAD), 1):
        index.add("triton", f"3.0+git{day}", at="nightly/cpu")
        index.add(
            "torch", f"2.10.0.dev2025110{day}+cpu", code, requires=[f"triton==3.0+git{day}"], at="nightly/cpu"
        )
    firstbad.write("repro.py", "import torch\ntorch.work()\n")
    options = "bisect repro.py -p torch --good 2.10.0.dev20251102 --bad nightly --cuda cpu --no-fix"
    firstbad(options)
    for name in ("torch", "triton"):
        index.delist(name, "nightly/cpu", keep=1)

    firstbad.write("repro.py", "import torch\ntorch.work()  # so that no run is reused\n")
    assert firstbad.json(options)["first_bad"] == "2.10.0.dev20251103"
    index.fail("dev20251102", 403)
    assert "has no version 2.10.0.dev20251102" in firstbad(options, code=2).err


@pytest.mark.soak
def test_torch_goes_from_its_nightlies_on_to_the_commit(firstbad, index, tmp_path):
    repo = Repository(tmp_path / "pytorch")
    main = [repo.commit(f"Change {number}") for number in range(5)]
    for number, commit in enumerate(main):
        index.add("torch", f"2.11.0a0+git{commit[:7]}", GOOD if number < 3 else BAD, at=commit)
    index.add("torch", "2.9.0+cpu", at="cpu")
    repo.branch("nightly", main[0])
    for day, (code, commit) in enumerate([(GOOD, main[1]), (BAD, main[4])], 1):
        files = {"torch/version.py": f"git_version = '{repo.commit(f'nightly release ({commit})')}'\n"}
        index.add("torch", f"2.10.0.dev2025110{day}+cpu", code, files=files, at="nightly/cpu")
    firstbad.write("repro.py", "import torch\ntorch.work()\n")

    options = f"bisect repro.py -p torch --good 2025-11-01 --bad nightly --cuda cpu --repo {repo.folder}"
    assert firstbad.json(options, "--commit-wheels", f"{index.torch}/{{commit}}")["commit"] == main[3]
