"""A project's `[tool.uv]` says where its dependencies come from. The index has a stranger's `common` 9.0."""

import json
import subprocess

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.questions.core.cells import frozen, loosened
from tests.rigs import wheels
from tests.rigs.locks import locked, planned


@pytest.fixture
def project(firstbad, index):
    """Return a function that writes a project. Its `settings` follow the `[project]` table."""
    index.add("common", "9.0", "raise ImportError('a stranger')")

    def write(folder, name, needs=(), settings=""):
        files = wheels.project(name, "1.0", requires=needs)
        files["pyproject.toml"] += (
            f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(needs)}\n{settings}'
        )
        for path, text in files.items():
            firstbad.write(f"{folder}/{path}", text)

    return write


def sources(*lines):
    return "\n".join(["[tool.uv.sources]", *lines, ""])


def index_table(url, name="corp"):
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true\n'


def origin(plan):
    assert not plan.refusal, plan.refusal.reason
    dist = plan.lock.get("common")
    return dist.kind, dist.version


def commit_all(folder):
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"], ["tag", "v1"]):
        subprocess.check_call(
            ["git", "-c", "user.name=a", "-c", "user.email=a@b.invalid", *words], cwd=folder
        )


@pytest.mark.slow
def test_a_path_dependency_is_installed_from_its_folder(firstbad, project, lib):
    project("app", "app", ["common"], sources('common = { path = "../libs/common", editable = true }'))
    project("libs/common", "common")
    firstbad.write("repro.py", "import app, common, lib\nlib.work()")
    assert (
        firstbad.json("bisect repro.py -p lib --good 1.4 --bad 1.5 --no-fix --with ./app")["first_bad"]
        == "1.5"
    )
    assert "stranger's" in firstbad("bisect repro.py -p common --with ./app", code=2).err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["path", "wheel", "workspace", "git", "url", "index"])
def test_each_kind_of_source_holds_also_when_a_lock_is_frozen(
    firstbad, project, private, index, tmp_path, kind
):
    project("libs/common", "common")
    private.add("common", "1.0")
    index.add("common", "1.0", "raise ImportError('a stranger')")
    filename, data = wheels.wheel("common", "1.0")
    (firstbad.folder / filename).write_bytes(data)
    commit_all(firstbad.folder / "libs")
    source, start = {
        "path": ('path = "libs/common"', "snapshot:"),
        "wheel": (f'path = "{filename}"', "snapshot:"),
        "workspace": ("workspace = true", "snapshot:"),
        "git": (f'git = "file://{firstbad.folder}/libs", tag = "v1", subdirectory = "common"', "git+file:"),
        "url": (f'url = "{private.url}/common/{filename}"', private.url),
        "index": ('index = "corp"', private.url),
    }[kind]
    members = '[tool.uv.workspace]\nmembers = ["libs/*"]\n' if kind == "workspace" else ""
    project(".", "app", ["common"], sources(f"Common = {{ {source} }}") + index_table(private.url) + members)
    for then in (
        None,
        lambda plan: frozen(plan.cell, plan.lock.distributions),
        lambda plan: loosened(plan.cell, plan.lock),
    ):
        plan = planned(firstbad, ".", then=then)
        assert origin(plan) and plan.lock.get("common").url.startswith(start)


def test_a_member_inherits_the_roots_settings_and_its_neighbours_sources_are_followed(
    firstbad, project, index
):
    index.series("dep", ["1.0", "2.0"], lambda _: "")
    root = '[tool.uv]\nconstraint-dependencies = ["dep<2"]\n[tool.uv.workspace]\nmembers = ["packages/*"]\n'
    firstbad.write(
        "pyproject.toml", root + sources("middle = { workspace = true }", 'unused = { path = "gone" }')
    )
    project("packages/app", "app", ["middle[more]"])
    extra = '[project.optional-dependencies]\nmore = ["common", "dep"]\n'
    project("packages/middle", "middle", [], extra + sources('common = { path = "../../vendor/common" }'))
    project("vendor/common", "common")
    assert locked(firstbad, "./packages/app") == {
        "app": "local",
        "middle": "local",
        "common": "local",
        "dep": "1.0",
    }


def test_a_repositorys_own_sources_are_followed(firstbad, project):
    project("repo/middle", "middle", ["common"], sources('common = { path = "../common" }'))
    project("repo/common", "common")
    commit_all(firstbad.folder / "repo")
    project(
        "app",
        "app",
        ["middle"],
        sources(f'middle = {{ git = "file://{firstbad.folder}/repo", subdirectory = "middle" }}'),
    )
    assert origin(planned(firstbad, "./app"))[0] == "git"


@pytest.mark.slow
def test_a_package_from_a_repository_is_not_bisected_on_the_index_unasked(firstbad, project, index, lib):
    project(".", "app", ["lib"], sources('lib = { git = "file:///nowhere" }'))
    search = "bisect repro.py -p lib --good 1.4 --bad 1.5 --no-fix --with ."
    assert "stranger's" in firstbad(search, code=2).err and not index.downloads
    assert firstbad.json(search, "--with lib==1.4")["first_bad"] == "1.5"


def test_a_release_that_is_asked_for_by_name_replaces_a_repository(firstbad, project):
    project(".", "app", ["common"], sources('common = { git = "file:///nowhere" }'))
    assert origin(planned(firstbad, ".", values={"common": "9.0"})) == ("wheel", "9.0")


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["first-index", "unsafe-best-match"])
def test_an_assigned_index_lists_and_serves_its_package_with_its_login(
    firstbad, project, private, monkeypatch, strategy
):
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "ann")
    monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", "s3cret")
    private.login = "ann:s3cret"
    private.series("common", ["1.0", "2.0"], lambda _: "")
    project(".", "app", ["common"], sources('common = { index = "corp" }') + index_table(private.url))
    assert locked(firstbad, ".")["common"] == "2.0"
    assert isinstance(locked(firstbad, ".", "common>2"), str)
    firstbad.write("repro.py", "")
    firstbad.write("m.toml", 'cases = "repro.py"\nproject = "."\n[axes]\ncommon = "all"')
    assert [one["cell"]["common"] for one in firstbad.json("run m.toml --dry-run")["cells"]] == ["1.0", "2.0"]


def test_an_assigned_index_that_lacks_the_package_is_the_end_of_it(firstbad, project, private):
    project(".", "app", ["common"], sources('common = { index = "corp" }') + index_table(private.url))
    assert f"assigns common to {private.url}, which does not have it" in locked(firstbad, ".")


def test_markers_and_extras_choose_the_build_of_torch_and_the_cuda_axis_overrules_them(
    firstbad, project, index
):
    index.add("torch", "2.9.0")
    for build in ("cpu", "cu126", "cu130"):
        index.add("torch", f"2.9.0+{build}", at=build)
    settings = '[project.optional-dependencies]\ncpu = ["torch"]\ngpu = ["torch"]\n' + sources(
        'torch = [{ index = "cpu", extra = "cpu" },',
        """  { index = "cu126", extra = "gpu", marker = "sys_platform != 'win32'" },""",
        """  { index = "cu130", extra = "gpu", marker = "sys_platform == 'win32'" }]""",
    )
    project(
        ".",
        "app",
        [],
        settings + "".join(index_table(f"{index.torch}/{one}", one) for one in ("cpu", "cu126", "cu130")),
    )
    assert locked(firstbad, ".[cpu]") == {"app": "local", "torch": "2.9.0+cpu"}
    assert locked(firstbad, ".[gpu]", values={"torch": "2.9.0"})["torch"] == "2.9.0+cu126"
    assert locked(firstbad, ".[gpu]", values={"cuda": "cu130"})["torch"] == "2.9.0+cu130"
    assert "two places for torch" in locked(firstbad, ".[cpu,gpu]")


def test_constraints_overrides_and_exclusions_hold_until_an_axis_says_otherwise(firstbad, project, index):
    for name in ("held", "forced"):
        index.series(name, ["1.0", "2.0", "3.0"], lambda _: "")
    settings = """[tool.uv]
constraint-dependencies = ["held<2"]
override-dependencies = ["forced==2.0"]
exclude-dependencies = ["common"]
"""
    project(".", "app", ["held", "forced<2", "common"], settings)
    assert locked(firstbad, ".") == {"app": "local", "held": "1.0", "forced": "2.0"}
    axes = {"held": "3.0", "forced": "3.0"}
    assert locked(firstbad, ".", values=axes) == {"app": "local", **axes}


def test_a_projects_index_is_used_from_any_folder(firstbad, project, private):
    private.add("common", "1.0")
    project("app", "app", ["common"], f'[[tool.uv.index]]\nurl = "{private.url}"')
    assert locked(firstbad, "./app")["common"] == "1.0"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ('{ path = "libs/gone" }', "libs/gone does not exist"),
        ("{ workspace = true }", "no member of that name"),
        ('{ index = "crop" }', "Did you mean corp?"),
        ('{ pth = "libs" }', "pth: Extra inputs"),
        ('{ path = ".", marker = "linux" }', "marker"),
        ('{ git = "https://host.invalid/a", lfs = true }', "not supported"),
        ('"libs/common"', "valid dictionary"),
        ("{}", "Give one of"),
    ],
)
def test_a_source_that_cannot_be_followed_is_refused_by_name(firstbad, project, source, said):
    indexes = index_table("http://127.0.0.1:9")
    project(".", "app", ["common"], sources(f"common = {source}") + indexes)
    with pytest.raises(BadInput, match=r"pyproject.toml: tool\.uv\.sources\.common: ") as refusal:
        planned(firstbad, ".")
    assert said in str(refusal.value)


def test_a_build_tool_with_a_source_is_never_taken_from_the_index(firstbad, project):
    firstbad.write(
        "pyproject.toml", '[build-system]\nrequires = ["common"]\n' + sources('common = { path = "tool" }')
    )
    with pytest.raises(BadInput, match="source for a build requirement"):
        planned(firstbad, ".")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("[project.optional-dependencies]\ntest = []\ndocs = []", "Did you mean test?"),
        ("[dependency-groups]\ntests = []", "dependency group called tests"),
        (
            "[project.optional-dependencies]\ngpu = []\n[dependency-groups]\ndev = []",
            "are gpu. Its dependency groups are dev.",
        ),
        ("", "It has no extras."),
    ],
)
def test_an_extra_that_the_project_lacks_is_refused(firstbad, project, settings, said):
    project(".", "app", [], settings)
    done = firstbad("bisect -p common --with .[Tests] -- pytest", code=2)
    assert "app has no extra called tests." in done.err and said in done.err


def test_so_is_one_of_a_wheel_or_of_a_project_that_only_its_build_describes(firstbad, index):
    filename, data = wheels.wheel("app", "1.0", extras=["test"])
    (firstbad.folder / filename).write_bytes(data)
    for path, text in wheels.project("app", "1.0", extras=["test"]).items():
        firstbad.write(f"old/{path}", text)
    for place in (filename, "old"):
        assert "app" in locked(firstbad, f"./{place}[test]")
        with pytest.raises(BadInput, match="no extra called tests. Did you mean test?"):
            planned(firstbad, f"./{place}[tests]")
