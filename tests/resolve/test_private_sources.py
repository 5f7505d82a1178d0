"""`corp` is private. The default index has a stranger's `corp` 1.0 and 9.0, which must never be chosen."""

import hashlib
import subprocess
from pathlib import Path

import pytest
import tomli_w

from orchestrator.api.asking import opened
from orchestrator.api.blame import blame_request, read_sides
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.questions.core.cells import frozen
from orchestrator.questions.sides.locks import as_locked
from orchestrator.runner.lab import HostLab
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import command_case, find_case
from orchestrator.spec.own_project import OwnProject
from tests.rigs import wheels
from tests.rigs.projects import FINE, broken, pyproject, uv_in, write_package

OURS = {version: wheels.wheel("corp", version, FINE) for version in ("1.0", "1.1")}
HASH = {version: hashlib.sha256(data).hexdigest() for version, (_, data) in OURS.items()}
HEAD = pyproject(["corp", "lib"])
POETRY_1 = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\nlib = "*"\n'
POETRY_SOURCE = '[[tool.poetry.source]]\nname = "house"\nurl = "URL"\n'
PDM_SOURCE = '[[tool.pdm.source]]\nname = "house"\nurl = "URL"\n'
UV_SOURCE = (
    '[tool.uv.sources]\ncorp = { index = "house" }\n[[tool.uv.index]]\nname = "house"\nexplicit = true\n'
)
PROJECTS = {
    "uv flat": {"pyproject.toml": f'{HEAD}[[tool.uv.index]]\nurl = "URL/corp/"\nformat = "flat"'},
    "uv flat folder": {"pyproject.toml": f'{HEAD}{UV_SOURCE}url = "wheels"\nformat = "flat"'},
    "uv find-links": {"pyproject.toml": f'{HEAD}[tool.uv]\nfind-links = ["wheels"]'},
    "uv.toml": {"pyproject.toml": HEAD, "uv.toml": 'extra-index-url = ["URL"]'},
    "Poetry 2": {
        "pyproject.toml": f'{HEAD}[tool.poetry.dependencies]\ncorp = {{ source = "house" }}\n'
        f'{POETRY_SOURCE}priority = "explicit"'
    },
    "Poetry group": {
        "pyproject.toml": f"{POETRY_1}[tool.poetry.group.dev.dependencies]\n"
        f'corp = {{ version = "*", source = "house" }}\n'
        f'{POETRY_SOURCE}priority = "supplemental"'
    },
    "Poetry primary": {"pyproject.toml": f'{HEAD}[[tool.poetry.source]]\nname = "PyPI"\n{POETRY_SOURCE}'},
    "PDM": {"pyproject.toml": HEAD + PDM_SOURCE},
    "PDM include": {
        "pyproject.toml": f"{HEAD}[tool.pdm.resolution]\nrespect-source-order = true\n"
        f'{PDM_SOURCE}include_packages = ["co*"]'
    },
    "PDM find_links": {
        "pyproject.toml": HEAD
        + PDM_SOURCE.replace("URL", "file:///${PROJECT_ROOT}/wheels")
        + 'type = "find_links"'
    },
    "pip include": {
        "requirements.txt": "-r more/base.txt\nlib",
        "more/base.txt": "--extra-index-url URL\ncorp",
    },
    "pip find-links": {"requirements.txt": "-f ./wheels\ncorp\nlib"},
    "Pipfile": {
        "requirements.txt": "corp\nlib",
        "Pipfile": '[[source]]\nname = "pypi"\nurl = "DEFAULT"\n[[source]]\nname = "house"\nurl = "URL"\n'
        '[packages]\ncorp = { index = "house" }',
    },
}


@pytest.fixture
def write(firstbad, index, private):
    """Publish the packages, and return a function that writes files in which URL is the private index."""
    for version in ("1.0", "9.0"):
        index.add("corp", version, "raise ImportError('a stranger')")
    index.add("lib", "1.0", FINE)
    (firstbad.folder / "wheels").mkdir()
    for version, (filename, data) in OURS.items():
        private.add("corp", version, FINE)
        (firstbad.folder / "wheels" / filename).write_bytes(data)

    def write(files):
        for name, text in files.items():
            firstbad.write(name, text.replace("URL", private.url).replace("DEFAULT", index.url))

    return write


def project():
    return OwnProject(command_case("true"))


def locked_cell(runner, case):
    return as_locked(HostLab(runner, runner.fleet.machines()[0]), Cell(case, {}), project())


def lock_of(plan):
    assert plan.lock, plan.refusal.reason
    return plan.lock


def check_corp(runner, cell, version):
    """Check that a cell gets our file, as does a mix that names it only by version, and that only ours are listed."""
    lock = lock_of(runner.plan(cell))
    assert lock.get("corp").hash == HASH[version]
    assert (
        lock_of(runner.plan(frozen(Cell(cell.case, {}), lock.distributions))).get("corp").hash
        == HASH[version]
    )
    assert "9.0" not in [str(release.version) for release in runner.catalog.releases("corp")]


def lock_text(tool, url, sha256=HASH["1.0"]):
    name = OURS["1.0"][0]
    corp = {"name": "corp", "version": "1.0", "description": "x" * 100}
    files = {"files": [{"file": name, "hash": f"sha256:{sha256}"}], "groups": ["main"]}
    wheel = {"wheels": [{"url": f"{url}/corp/{name}", "hashes": {"sha256": sha256}}]}
    uv_wheel = {"wheels": [{"url": f"{url}/corp/{name}", "hash": f"sha256:{sha256}"}]}
    locks = {
        "uv.lock": {"package": [corp | uv_wheel | {"source": {"registry": url}}]},
        "poetry.lock": {
            "package": [corp | files | {"source": {"type": "legacy", "url": url}}],
            "metadata": {},
        },
        "pdm.lock": {"package": [corp | files], "metadata": {"lock_version": "4.5.0"}},
        "pylock.toml": {"packages": [corp | wheel]},
    }
    return tomli_w.dumps(locks[tool])


@pytest.mark.parametrize("tool", PROJECTS)
def test_a_private_package_comes_from_the_source_that_the_project_names(write, tool):
    write(PROJECTS[tool])
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        check_corp(runner, Cell(case, {}), "1.1")


@pytest.mark.parametrize("tool", ["Poetry 2", "uv flat folder", "pip include"])
def test_the_sources_hold_for_a_command_that_does_not_install_the_project(write, tool):
    write(PROJECTS[tool])
    case = command_case("true").needing(["corp"])
    with open_runner(Settings(), [case]) as runner:
        check_corp(runner, Cell(case, {}), "1.1")


def test_the_header_of_a_script_names_sources_too(write):
    header = f'dependencies = ["corp"]\n{UV_SOURCE}url = "URL"'
    write({"repro.py": "".join(f"# {line}\n" for line in ["/// script", *header.split("\n"), "///"])})
    case = find_case("repro.py")
    with open_runner(Settings(), [case]) as runner:
        check_corp(runner, Cell(case, {}), "1.1")


@pytest.mark.parametrize(
    "settings",
    [
        POETRY_SOURCE,
        PDM_SOURCE.replace("house", "pypi"),
        f'{PDM_SOURCE}include_packages = ["l*"]',
        f'{PDM_SOURCE}[[tool.pdm.source]]\nname = "pypi"\nexclude_packages = ["lib"]',
    ],
)
def test_the_default_index_does_not_stand_in_where_the_project_shuts_it_out(write, settings):
    write({"pyproject.toml": HEAD + settings})
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        assert "you require lib" in runner.plan(Cell(case, {})).refusal.reason
        assert not runner.catalog.releases("lib")


@pytest.mark.slow
@pytest.mark.parametrize("source", [False, True])
def test_a_strangers_source_under_a_private_pattern_is_never_built(write, index, source):
    index.add("corp-tools", "1.0", source=True)
    index.add("top", "1.0", requires=["corp-tools"], source=source)
    write({"pyproject.toml": pyproject(["top"], f'{PDM_SOURCE}include_packages = ["corp*"]')})
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        assert "corp-tools" in runner.plan(Cell(case, {})).refusal.reason
    assert not [name for name in index.downloads if name.startswith("corp")]


@pytest.mark.parametrize("settings", [f'{POETRY_SOURCE}priority = "supplemental"', PDM_SOURCE])
def test_a_stale_copy_on_another_index_does_not_hide_the_newer_releases(write, index, private, settings):
    private.add("lib", "1.0", FINE)
    index.add("lib", "2.1")
    index.add("top", "1.0", requires=["lib>=2"])
    write({"pyproject.toml": pyproject(["top"], settings)})
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        assert lock_of(runner.plan(Cell(case, {}))).versions["lib"] == "2.1"
        assert len(runner.catalog.releases("lib")) == 2


def test_a_poetry_path_is_followed_and_a_missing_one_is_refused_only_if_needed(firstbad, write):
    write_package(firstbad, "libs/corp", "corp")
    docs = '[tool.poetry.group.docs.dependencies]\ntheme = { path = "gone" }'
    write({"pyproject.toml": f'{POETRY_1}corp = {{ path = "libs/corp" }}\n{docs}'})
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        assert lock_of(runner.plan(Cell(case, {}))).get("corp").kind == "project"
        with pytest.raises(BadInput, match="takes theme from gone.*--with"):
            runner.plan(Cell(case.needing(["theme"]), {}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "newest"), [("uv.lock", "1.1"), ("poetry.lock", "1.1"), ("pylock.toml", "1.0")]
)
def test_the_source_that_only_the_lock_records_holds_with_and_without_its_versions(
    write, private, tool, newest
):
    write({"pyproject.toml": pyproject(["corp"]), tool: lock_text(tool, private.url)})
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        check_corp(runner, Cell(case, {}), newest)
        check_corp(runner, locked_cell(runner, case), "1.0")


def test_the_index_of_a_lock_is_not_needed_if_ours_has_the_very_file(write, private):
    write({"pyproject.toml": pyproject(["corp"]), "uv.lock": lock_text("uv.lock", f"{private.root}/gone")})
    case = project().case
    with open_runner(Settings(index=[private.url]), [case]) as runner:
        check_corp(runner, locked_cell(runner, case), "1.0")


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"pdm.lock": lock_text("pdm.lock", "")},
        {"uv.lock": lock_text("uv.lock", "DEFAULT")},
        {"poetry.lock": lock_text("poetry.lock", "URL/gone")},
        {"requirements.txt": f"corp==1.0 \\\n  --hash=sha256:{HASH['1.0']}\n"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_file_without_the_locks_hash_is_refused_before_it_is_built(firstbad, write, index, files):
    index.add("corp", "1.0", source=True)
    write({"pyproject.toml": pyproject(["corp"]), **files})
    assert (
        "stranger's"
        in firstbad("blame --good", [next(iter(files))], "--with corp -- python -c pass", code=2).err
    )
    if "uv.lock" not in files:
        assert "stranger's" in firstbad("upgrade -- python -c pass", code=2).err
    assert not index.downloads


def bad_side(text, write, needs=("corp",)):
    write({"good.txt": "lib==1.0", "bad.txt": text})
    base = Cell(command_case("true").needing(needs), {})
    request = blame_request(base.case, read_sides("good.txt", "bad.txt", Path()), {}, flaky=False)
    with opened(request, Settings()) as (job, question):
        cell = question.ends[1]
        lock = lock_of(job.runner.plan(cell))
        mix = lock_of(job.runner.plan(frozen(base, lock.distributions)))
        assert mix.distributions == lock.distributions
        return lock


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "--extra-index-url URL\ncorp==1.0",
        "-f wheels\ncorp==1.0",
        f"corp @ URL/corp/{OURS['1.0'][0]}",
        f"corp @ FOLDER/wheels/{OURS['1.0'][0]}",
        lock_text("uv.lock", "URL"),
    ],
    ids=["index", "find-links", "address", "wheel", "lock"],
)
def test_a_side_gets_a_package_from_where_it_says(firstbad, write, text):
    assert bad_side(text.replace("FOLDER", firstbad.folder.as_uri()), write).get("corp").hash == HASH["1.0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "-e git+https://example.invalid/corp@0a1b#egg=corp",
        "corp @ file:///nowhere/corp",
        f"corp @ file:///nowhere/{OURS['1.0'][0]}",
        "corp==1.0+house",
    ],
)
def test_what_a_side_has_from_elsewhere_is_refused_if_needed_and_else_left_out(write, index, line):
    index.add("plugin", "1.0", requires=["corp"])
    with pytest.raises(BadInput, match="corp.*stranger's"):
        bad_side(f"{line}\nplugin==1.0", write, ["plugin"])
    if not line.endswith(".whl"):
        assert bad_side(f"{line}\nlib==1.0", write, ["lib"]).versions == {"lib": "1.0"}


@pytest.mark.slow
def test_the_options_of_a_requirements_file_hold_in_a_bisection(firstbad, write, private):
    private.add("corp", "1.2", broken())
    write({"more/needs.txt": "--index-url URL\ncorp", "repro.py": "import corp\ncorp.work()"})
    assert firstbad.json("bisect repro.py -p corp --good 1.0 -r more/needs.txt -j 1")["first_bad"] == "1.2"


@pytest.mark.slow
def test_a_revision_keeps_the_index_that_the_project_has_since_dropped(firstbad, write, index, private):
    index.add("lib", "1.1", broken())
    write({"pyproject.toml": pyproject(["corp", "lib<1.1"], '[[tool.uv.index]]\nurl = "URL"')})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        subprocess.check_call(["git", "-c", "user.name=a", "-c", "user.email=a@b.invalid", *words])
    write({"pyproject.toml": pyproject(["lib"]), "check.py": "import lib\nlib.work()"})
    answer = firstbad.json("blame --good HEAD -j 1 -- python check.py")
    assert "lib 1.1" in answer["headline"]
    assert not [name for name in index.downloads if name.startswith("corp")]
    assert {name for name in private.downloads if name.startswith("corp")} == {OURS["1.1"][0]}


@pytest.mark.slow
def test_an_upgrade_of_a_real_lock_stays_on_a_flat_index(firstbad, write, index, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    write(PROJECTS["uv flat folder"] | {"check.py": "import corp"})
    newest = firstbad.folder / "wheels" / OURS["1.1"][0]
    newest.unlink()
    uv_in(firstbad.folder, "lock")
    newest.write_bytes(OURS["1.1"][1])
    firstbad("upgrade --write -- python check.py")
    assert OURS["1.1"][0] in (firstbad.folder / "uv.lock").read_text()
    assert not [name for name in index.downloads if name.startswith("corp")]


@pytest.mark.slow
def test_an_upgrade_of_pins_keeps_the_private_package_and_looks_past_a_stale_copy(
    firstbad, write, index, private
):
    private.add("lib", "1.0", FINE)
    index.add("lib", "2.1")
    write(
        {"requirements.txt": "--extra-index-url URL\ncorp==1.0\nlib==1.0\n", "check.py": "import corp, lib"}
    )
    firstbad("upgrade --write -- python check.py")
    assert (firstbad.folder / "requirements.txt").read_text().endswith("corp==1.1\nlib==2.1\n")


@pytest.mark.parametrize("links", ["PIP_FIND_LINKS", "UV_FIND_LINKS"])
@pytest.mark.parametrize("of_project", ["", "-f empty\n"])
def test_the_users_own_extra_places_hide_no_release(
    firstbad, write, index, private, monkeypatch, links, of_project
):
    for name in ("lib", "saved", "built"):
        index.add(name, "2.0")
    index.add("saved", "1.0", FINE)
    index.add("built", "1.0", source=True)
    for name in ("saved", "built"):
        filename, data = wheels.wheel(name, "1.0", FINE)
        (firstbad.folder / "wheels" / filename).write_bytes(data)
    private.add("lib", "1.5")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url)
    monkeypatch.setenv(links, "wheels,gone" if links.startswith("UV") else "wheels gone")
    write({"empty/README": "", "requirements.txt": f"{of_project}corp\nlib<2\nsaved\nbuilt"})
    case = project().case
    with open_runner(Settings(), [case]) as runner:
        versions = lock_of(runner.plan(Cell(case, {}))).versions
        assert versions == {"corp": "1.1", "lib": "1.5", "saved": "2.0", "built": "2.0"}
        assert len(runner.catalog.releases("lib")) == 3
