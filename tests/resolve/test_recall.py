"""A remembered lock is used only while resolving again would give the same."""

import re
import sys
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from orchestrator.catalog import interpreters, machine, pages
from orchestrator.catalog.indexes import configured
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Uninstallable
from orchestrator.model.machine import Target
from orchestrator.model.recipe import FLAT, Local, Recipe
from orchestrator.resolve.recall import CachingCompiler
from orchestrator.resolve.resolver import Resolver
from orchestrator.system import snapshots, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch
from tests.rigs import pythons, wheels


@pytest.fixture
def resolve(index, tmp_path, monkeypatch):
    """One job's resolving. Gives the versions, and whether uv ran."""
    real, folder = uv.run, tmp_path / "job"
    folder.mkdir()

    def job(requirements="lib", meanwhile=lambda: None, reword=lambda log: log):
        ran = []

        def run(*arguments, **options):
            printed = real(*arguments, **options)
            ran.append(meanwhile())
            return reword(printed)

        monkeypatch.setattr(uv, "run", run)
        (folder / "in.txt").write_text(requirements)
        (folder / "pylock.toml").unlink(missing_ok=True)
        catalog = Catalog(configured(), tmp_path)
        compiler = CachingCompiler(catalog.pages, catalog.indexes, tmp_path / "resolver", Watch())
        lock, _ = compiler.compile(["pip", "compile", "in.txt", "-o", "pylock.toml"], folder, "")
        return [line.split('"')[1] for line in lock.splitlines() if line.startswith("version")], bool(ran)

    return job


def resolved(recipe, cache, python=None):
    """The versions that a new job resolves a recipe to."""
    target = Target(python or interpreters.own(), machine.describe(None).platforms)
    return Resolver(Catalog(configured(), cache), cache).resolve(recipe, target, Watch()).versions


def test_unchanged_listings_are_revalidated_and_a_new_release_is_seen(resolve, index):
    index.add("dep", "0.1")
    index.add("lib", "1.0", requires=["dep"])
    assert resolve() == (["0.1", "1.0"], True)
    assert resolve() == (["0.1", "1.0"], False)
    assert sorted(index.unchanged) == ["/simple/dep/", "/simple/lib/"]
    index.add("dep", "0.2")
    assert resolve() == (["0.2", "1.0"], True)


def test_a_release_of_a_package_that_was_tried_and_dropped_is_seen(resolve, index):
    index.add("lib", "1.0")
    index.add("lib", "2.0", requires=["dep>=5"])
    index.add("dep", "4.0")
    assert [resolve(), resolve()] == [(["1.0"], True), (["1.0"], False)]
    index.add("dep", "5.0")
    assert resolve() == (["5.0", "2.0"], True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("DEBUG", "debug:"),
        ("DEBUG .*", ""),
        ("DEBUG Solving with.*", ""),
        ("Searching for a compatible version of|Adding transitive dependency", "Considering"),
        ("DEBUG (Searching|Adding transitive).*", ""),
        ("DEBUG (Searching.* dep |Adding).*", ""),
        (r"DEBUG .*\bdep\b.*", "DEBUG Nothing fits for `dep`"),
        (r"DEBUG (.*\bdep\b)", r"INFO \1"),
        (r"(version of|:) (lib|dep)\b", r"\1 package \2"),
    ],
)
def test_nothing_is_recalled_if_uv_rewords_or_drops_lines_of_its_log(resolve, index, old, new):
    index.add("lib", "1.0")
    index.add("lib", "2.0", requires=["dep>=5"])
    index.add("dep", "4.0")
    assert [resolve(reword=lambda log: re.sub(old, new, log)), resolve()] == [(["1.0"], True)] * 2


def test_extras_markers_and_yanked_releases_do_not_prevent_recall(resolve, index):
    index.add("lib", "1.0", requires=["dep[fast]!=0.2; python_version >= '3'"])
    index.add("lib", "2.0", python=">=4")
    index.add("dep", "0.1")
    index.add("dep", "0.3", yanked=True)
    assert [resolve(), resolve()] == [(["0.1", "1.0"], True), (["0.1", "1.0"], False)]


@pytest.mark.parametrize("uploaded", [None, f"{datetime.now(UTC):%Y-%m-%d}"])
def test_a_release_that_appears_just_after_uv_looked_is_seen_next_time(resolve, index, uploaded):
    index.add("lib", "1.0", uploaded=uploaded)
    assert resolve(meanwhile=lambda: index.add("lib", "2.0", uploaded=uploaded)) == (["1.0"], True)
    assert [resolve(), resolve()] == [(["2.0"], True), (["2.0"], False)]


def test_what_lies_behind_an_address_is_always_asked_for(resolve, index, tmp_path):
    name, data = wheels.wheel("lib", "1.0")
    (tmp_path / name).write_bytes(data)
    index.add("lib", "1.0")
    for address in (f"{index.url}/lib/{name}", (tmp_path / name).as_uri()):
        assert [resolve(f"lib @ {address}")[1] for _ in range(2)] == [True, True]


def test_among_exact_pins_uv_is_asked_only_about_those_that_are_new_to_the_job(index, tmp_path):
    for name in ("lib", "other"):
        index.series(name, ["1", "2"], lambda _: "")
    resolver = Resolver(Catalog(configured(), tmp_path), tmp_path)
    target = Target(interpreters.own(), machine.describe(None).platforms)

    def frozen(*lines):
        index.requests.clear()
        lock = resolver.resolve(Recipe(lines, frozen=True), target, Watch())
        return lock.versions, {path.split("/")[2] for path in index.requests}

    assert frozen("lib==1", "other==1") == ({"lib": "1", "other": "1"}, {"lib", "other"})
    assert frozen("lib==2", "other==1") == ({"lib": "2", "other": "1"}, {"lib"})
    assert frozen("lib==1") == ({"lib": "1"}, set())
    with pytest.raises(Uninstallable):
        frozen("lib==1", "lib==2")


def test_only_the_public_index_is_trusted_never_to_change_a_file(index, tmp_path):
    settings = uv.index_variables(configured([index.url, PYPI_SIMPLE_ENDPOINT]), tmp_path)["UV_CONFIG_FILE"]
    private, public, torch = tomllib.loads(Path(settings).read_text())["index"]
    assert private["cache-control"] == torch["cache-control"] == {"api": "no-cache", "files": "no-cache"}
    assert public["cache-control"]["api"] == "no-cache" and "immutable" in public["cache-control"]["files"]


def test_a_project_is_asked_once_for_each_python_and_new_releases_are_still_seen(index, tmp_path):
    index.add("lib", "1")
    backend = f"""
import pathlib, sys
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    print(sys.version_info.minor, file=open({str(tmp_path / "asked")!r}, "a"))
    (info := pathlib.Path(folder, "own-1.dist-info")).mkdir()
    need = "lib<2" if sys.version_info < (3, 11) else "lib"
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\\nName: own\\nVersion: 1\\nRequires-Dist: {{need}}\\n")
    return info.name
"""
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = Local(Snapshots(tmp_path).add({"backend.py": backend, "pyproject.toml": settings}))

    def job(python):
        return resolved(Recipe((), local=(project,)), tmp_path, python)["lib"]

    assert job(interpreters.own()) == "1"
    index.add("lib", "2")
    assert (job(interpreters.own()), job(pythons.installed("3.10"))) == ("2", "1")
    assert (tmp_path / "asked").read_text().split() == [str(sys.version_info.minor), "10"]


def test_a_project_is_asked_again_when_its_build_tools_differ(index, tmp_path):
    def release(version, uploaded):
        index.add("lib", version, uploaded="2020-01-01")
        index.add("tool", version, f"NEED = 'lib=={version}'", uploaded=uploaded)

    backend = """
import pathlib, tool
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    (info := pathlib.Path(folder, "own-1.dist-info")).mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\\nName: own\\nVersion: 1\\nRequires-Dist: {tool.NEED}\\n")
    return info.name
"""
    settings = '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = Local(Snapshots(tmp_path).add({"backend.py": backend, "pyproject.toml": settings}))

    def job(**details):
        return resolved(Recipe((), local=(project,), **details), tmp_path)["lib"]

    release("1", "2020-01-01")
    release("2", "2022-01-01")
    assert (job(), job(tools=("tool==1",)), job(as_of=datetime(2021, 1, 1, tzinfo=UTC))) == ("2", "1", "1")
    release("3", "2023-01-01")
    assert job() == "3"


@pytest.mark.parametrize("named_by", ["requirement", "constraint", "project"])
def test_a_file_that_is_replaced_at_its_address_is_read_again(index, tmp_path, named_by):
    index.add("dep", "1")
    index.add("top", "1")
    index.add("top", "2", requires=["lib"])

    def job(*requires):
        index.add("lib", "1", requires=requires)
        line = f"lib @ {Catalog(configured()).releases('lib')[0].files[-1].url}"
        settings = f'[project]\nname = "own"\nversion = "1"\ndependencies = ["{line}"]\n'
        settings += '[build-system]\nrequires = []\nbuild-backend = "none"\n'
        recipes = {
            "requirement": Recipe((line,)),
            "constraint": Recipe(("top",), constraints=(line,)),
            "project": Recipe((), local=(Local(Snapshots(tmp_path).add({"pyproject.toml": settings})),)),
        }
        with suppress(Uninstallable):
            return resolved(recipes[named_by], tmp_path).keys() - {"top", "own"}
        return set()

    assert [job("dep>1"), job(), job("dep")] == [set(), {"lib"}, {"lib", "dep"}]


def test_a_wheel_in_a_folder_is_hashed_again_only_after_an_edit(tmp_path, monkeypatch):
    (wheel := tmp_path / "lib-1-py3-none-any.whl").write_bytes(b"one")
    monkeypatch.setattr(snapshots, "_SETTLED", 0)
    read = []
    monkeypatch.setattr(pages, "file_hash", lambda file: read.append(file) or snapshots.file_hash(file))

    def job():
        return Catalog(configured([tmp_path.as_uri() + FLAT]), tmp_path).releases("lib")[0].files[0].sha256

    assert job() == job() == snapshots.file_hash(wheel) and len(read) == 1
    wheel.write_bytes(b"other")
    assert job() == snapshots.file_hash(wheel)
