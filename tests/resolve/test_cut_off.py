"""`exclude-newer` keeps out `lib` 1.2 and 1.3, which came out two days ago and yesterday."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.catalog.cut_off import read_cut_off
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.runner.axes import package_axis
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import command_case
from orchestrator.spec.own_project import OwnProject
from tests.rigs.projects import FINE, broken, publish, pyproject

WEEK = '[tool.uv]\nexclude-newer = "7 days"\n'


def days_ago(days):
    return f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%d}"


@pytest.fixture
def opened(firstbad, index):
    """Return a function that writes a project with these settings, and gives its runner and its cell."""
    publish(index, "lib", FINE, FINE, {"uploaded": days_ago(2)}, {"uploaded": days_ago(1)})

    def opened(settings, needs=("lib",)):
        firstbad.write("pyproject.toml", pyproject(list(needs), settings))
        case = OwnProject(command_case("true")).case
        return open_runner(Settings(), [case]), Cell(case, {})

    return opened


@pytest.mark.parametrize("text", ["9 days", "1w 2d", "P9D", "P1W2D", "216h", "9 days ago", "PT216H"])
def test_a_duration_is_read_as_uv_reads_it(index, text):
    moment = read_cut_off([{"exclude-newer": text}], {}).moment
    assert (datetime.now(UTC) - moment).days == 9


@pytest.mark.parametrize("text", ["1 month", "soon", "", "2025-13-01"])
def test_a_cut_off_that_cannot_be_read_is_refused(index, text):
    with pytest.raises(BadInput, match="exclude-newer"):
        read_cut_off([{"exclude-newer": text}], {})


@pytest.mark.parametrize(
    ("settings", "newest"),
    [
        (WEEK, "1.1"),
        ('[tool.uv]\nexclude-newer = "2011-01-01"', "1.0"),
        ('[tool.uv]\nexclude-newer-package = { lib = "2012-01-01T00:00:00Z" }', "1.1"),
        (f"{WEEK}exclude-newer-package = {{ lib = false }}", "1.3"),
        ('[tool.pdm.resolution]\nexclude-newer = "7d"', "1.1"),
        ("uv.toml", "1.1"),
        ("user", "1.1"),
        ("variable", "1.1"),
    ],
)
def test_neither_a_listing_nor_a_lock_has_what_is_kept_out(firstbad, opened, monkeypatch, settings, newest):
    if settings == "variable":
        monkeypatch.setenv("UV_EXCLUDE_NEWER", "1 week")
    elif settings in ("uv.toml", "user"):
        firstbad.write("config/uv/uv.toml" if settings == "user" else settings, 'exclude-newer = "P7D"')
        monkeypatch.setenv("XDG_CONFIG_HOME", str(firstbad.folder / "config"))
        monkeypatch.delenv("UV_NO_CONFIG")
    running, cell = opened(settings if "[" in settings else "")
    with running as runner:
        assert package_axis(runner, "lib").values[-1] == newest
        for as_of in (None, datetime.now(UTC)):
            assert runner.plan(Cell(cell.case, {}, as_of=as_of)).lock.versions == {"lib": newest}


def test_a_requirement_does_not_get_past_the_cut_off_as_it_does_past_a_date(opened):
    running, cell = opened(WEEK, ["lib>1.1"])
    with running as runner:
        reason = runner.plan(Cell(cell.case, {}, as_of=datetime(2015, 1, 1, tzinfo=UTC))).refusal.reason
    assert "`exclude-newer` keeps out the releases of lib" in reason


def test_only_the_version_that_the_user_names_is_let_in(opened):
    running, cell = opened(WEEK)
    with running as runner:
        assert package_axis(runner, "lib", keep=["1.3"]).values == ("1.0", "1.1", "1.2", "1.3")
        assert runner.plan(cell.at("lib", "1.3")).lock.versions == {"lib": "1.3"}
        assert "`exclude-newer` keeps out" in runner.plan(cell.at("lib", "1.2")).refusal.reason


def test_a_wheel_that_was_added_to_an_old_release_is_kept_out(opened, index):
    index.add("lib", "1.1", broken(), uploaded=days_ago(1), build="9")
    running, cell = opened(WEEK)
    with running as runner:
        assert runner.plan(cell).lock.get("lib").filename == "lib-1.1-py3-none-any.whl"


def test_an_undated_index_is_kept_out_unless_it_is_exempt(opened, private):
    private.add("corp", "1.0", uploaded=None)
    table = f'{WEEK}[[tool.uv.index]]\nurl = "{private.url}"\n'
    for settings, is_let_in in ((table, False), (f"{table}exclude-newer = false", True)):
        running, cell = opened(settings, ["corp", "lib"])
        with running as runner:
            lock = runner.plan(cell).lock
            assert (lock and lock.versions) == ({"corp": "1.0", "lib": "1.1"} if is_let_in else None)


def test_a_build_of_torch_is_held_to_the_dates_of_the_default_index(opened, index):
    for version, uploaded in (("2.0.0", "2020-01-01"), ("2.1.0", days_ago(1))):
        index.add("torch", version, uploaded=uploaded)
        index.add("torch", f"{version}+cpu", at="cpu")
    running, cell = opened(WEEK, ["torch"])
    with running as runner:
        assert package_axis(runner, "torch", ["cpu"]).values == ("2.0.0",)
        assert runner.plan(cell.at("cuda", "cpu")).lock.versions == {"torch": "2.0.0+cpu"}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["upgrade --write", "bounds --write"])
def test_a_command_that_writes_never_meets_what_is_kept_out(firstbad, opened, index, command):
    opened(WEEK, ["lib>=1.0"])
    pins = firstbad.write("requirements.txt", "lib==1.0\n")
    firstbad.write("check.py", "import lib")
    assert "`exclude-newer` keeps out" in firstbad(command, "-j 1 -- python check.py").err
    assert pins.read_text() == ("lib==1.1\n" if "upgrade" in command else "lib==1.0\n")
    assert {name.split("-")[1] for name in index.downloads} == {"1.0", "1.1"}


@pytest.mark.slow
def test_a_lock_that_is_already_past_the_cut_off_is_installed_and_not_moved_on(firstbad, opened, index):
    opened(WEEK)
    pins = firstbad.write("requirements.txt", "lib==1.2\n")
    firstbad.write("check.py", "import lib")
    firstbad("upgrade --write -j 1 -- python check.py")
    assert (pins.read_text(), set(index.downloads)) == ("lib==1.2\n", {"lib-1.2-py3-none-any.whl"})
