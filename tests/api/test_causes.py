"""Causes that are more than a release whose code fails, and the way out of each."""

import subprocess
import sys

import pytest

from orchestrator.catalog.release_files import programs_in
from orchestrator.envs.overlaps import overlaps
from orchestrator.model.checks import Checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Overlap, Result
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.trouble import child_trouble
from orchestrator.runner.programs import with_removed_programs
from orchestrator.system import uv
from orchestrator.system.stand_in import not_installed

PYTHON = f"--python {sys.executable}"
BLAME = f"blame repro.py --with lib --good 2020-01-15 {PYTHON}"
BISECT = f"bisect repro.py -p lib --good 1.0 {PYTHON}"
UPGRADE = f"upgrade {PYTHON} -- python repro.py"
FINALISER = "class Tracker:\n    def __del__(self):\n        self.count\ntracker = Tracker()\n"


def publish(index, details, name="lib", count=4):
    """Releases 1.0 and up, a month apart. `details` is told whether a release is 1.2 or later."""
    for minor in range(count):
        index.add(name, f"1.{minor}", uploaded=f"2020-{minor + 1:02}-01", **details(minor >= 2))


def named(done):
    return [(one["name"], one["first_bad"]) for one in done["culprits"]]


def held(done):
    return [(one["name"], one["to"], one["first_bad"]) for one in done["held_back"] if one["first_bad"]]


def project(firstbad, *dependencies, pins):
    firstbad.write(
        "pyproject.toml", f'[project]\nname = "app"\nversion = "1"\ndependencies = {list(dependencies)}'
    )
    return firstbad.write("requirements.txt", "\n".join(pins.split()))


def triage(firstbad, code, error, version="1.3", more=""):
    trace = f'Traceback (most recent call last):\n  File "x.py", line 1, in <module>\n{error}'
    firstbad.write("report.md", f"```python\n{code}\n```\n\n```\n{trace}\n```\n\n```\nlib=={version}\n```\n")
    return firstbad.json(f"triage report.md --yes --with lib {PYTHON}", more)


# A release that was yanked later


@pytest.fixture
def yanked(firstbad, index):
    """`lib` brings `core`, whose 1.2 is broken and yanked."""
    index.add("lib", "0.9", requires=["core"], uploaded="2019-01-01")
    index.add("lib", "1.0", "import core", requires=["core"])
    publish(index, lambda new: {"code": "raise ValueError('broken')" * new, "yanked": new}, "core", count=3)
    firstbad.write("repro.py", "import lib\n")


@pytest.mark.slow
@pytest.mark.usefixtures("yanked")
def test_a_date_gets_the_release_that_was_yanked_later(firstbad):
    done = firstbad.json(BLAME, code=3)
    assert done.note("may_be_yanked").endswith("--bad 2020-03-02")
    done = firstbad.json(BLAME, "--bad 2020-03-02")
    assert (named(done), done["ways_out"]) == ([("core", "1.2")], ["core==1.1"])
    assert "core 1.2" in done.note("yanked_since")


@pytest.mark.soak
@pytest.mark.usefixtures("yanked")
def test_a_yanked_release_is_taken_only_where_it_could_have_been_installed(firstbad):
    for more in ("--bad 2020-02-15", "--bad 2020-03-15 --with core<1.2"):
        assert firstbad.json(BLAME, more, code=3)["result"] == "not-reproduced"
    assert named(triage(firstbad, "import lib", "ValueError: broken", "1.0")) == [("core", "1.2")]


# A dependency that was dropped


@pytest.fixture
def dropped(firstbad, index):
    index.add("six", "1")
    publish(index, lambda new: {"requires": [] if new else ["six"]})
    firstbad.write("repro.py", "import lib, six\n")


@pytest.mark.slow
@pytest.mark.usefixtures("dropped")
def test_the_release_that_dropped_a_dependency_is_named_and_adding_it_is_the_way_out(firstbad):
    done = firstbad.json(BLAME)
    assert (named(done), done["companions"]) == ([("lib", "1.2")], [])
    assert (done["ways_out"], done["constraints"]) == (["install six==1", "lib==1.1"], ["lib==1.1", "six==1"])
    assert done.note("dropped").startswith("lib 1.2 no longer requires six")


@pytest.mark.soak
@pytest.mark.usefixtures("dropped")
def test_every_command_explains_a_dropped_dependency(firstbad):
    done = firstbad.json(BISECT)
    assert (done["culprit"], done["first_bad"], done["ways_out"]) == (
        "lib",
        "1.2",
        ["install six==1", "lib<1.2"],
    )
    firstbad.write("good.txt", "lib==1.0\nsix==1")
    firstbad.write("bad.txt", "lib==1.3")
    done = firstbad.json(f"blame repro.py --good good.txt --bad bad.txt {PYTHON}")
    assert (named(done), done["ways_out"][0]) == ([("lib", "1.2")], "install six==1")
    project(firstbad, "lib", pins="").unlink()
    subprocess.run([uv.binary(), "lock", "--no-cache", "-P", "lib==1.0", *PYTHON.split()], check=True)
    done = firstbad.json(UPGRADE, code=None)
    assert held(done) == [("lib", "1.1", "1.2")] and "dropped" in done["note_codes"]


@pytest.mark.soak
def test_a_dependency_that_came_through_an_extra_and_through_another_package(firstbad, index):
    index.add("six", "1")
    index.add("middle", "1", requires=["six"])
    publish(index, lambda new: {"extras": ["cli"], "requires": [] if new else ["middle; extra == 'cli'"]})
    publish(index, lambda new: {"requires": [] if new else ["six"]}, "other")
    firstbad.write("repro.py", "import six\n")
    done = firstbad.json(f"blame repro.py --with lib[cli] --with other --good 2020-01-15 {PYTHON}")
    assert (sorted(named(done)), done["ways_out"][0]) == (
        [("lib", "1.2"), ("other", "1.2")],
        "install six==1",
    )


@pytest.mark.slow
@pytest.mark.parametrize("disk_fills", [False, True])
def test_a_dependency_that_only_its_old_owner_needed_is_no_culprit(firstbad, index, disk_fills):
    """With `disk_fills`, the run that would clear it is an error."""
    index.add("aid", "1")
    code = "import aid\nopen('/dev/full', 'wb', 0).write(b'x')" * disk_fills
    publish(
        index, lambda new: {"code": code} if new else {"code": "import aid\nold = 1", "requires": ["aid"]}
    )
    hiding = "try:\n    from lib import old\nexcept ImportError:\n    old = None\n"
    firstbad.write("repro.py", hiding + "assert old, 'no backend: install aid'\n")
    done = firstbad.json(BLAME, code=4 if disk_fills else 0)
    assert (named(done), done["ways_out"]) == (([], []) if disk_fills else ([("lib", "1.2")], ["lib==1.1"]))


# A companion that has to be newer than is declared


@pytest.fixture
def companion(firstbad, index):
    """From 1.2 on, `lib` calls what `helper` has had since 1.2. Its error does not name that package."""
    publish(index, lambda new: {"code": "def work(*given): pass" if new else "def work(): pass"}, "helper")
    index.add("bystander", "1.0")
    index.add("bystander", "1.1")
    code = "from helper import work\nwork({})"
    publish(index, lambda new: {"code": code.format("1" * new), "requires": ["bystander", "helper>=1.0"]})
    firstbad.write("repro.py", "import lib\n")


@pytest.mark.slow
@pytest.mark.usefixtures("companion")
def test_a_release_that_needs_a_newer_companion_than_it_declares(firstbad):
    for name, version in (("good.txt", "1.0"), ("bad.txt", "1.3")):
        firstbad.write(name, f"lib=={version}\nhelper==1.0\nbystander==1.0")
    done = firstbad.json(f"blame repro.py --good good.txt --bad bad.txt {PYTHON}")
    assert named(done) == [("lib", "1.2")]
    assert (done["ways_out"], done["constraints"]) == (["helper==1.2", "lib==1.1"], ["helper==1.2"])
    assert done.note("needs_newer").endswith("it fails with helper 1.0, and passes with 1.2.")


@pytest.mark.soak
@pytest.mark.usefixtures("companion")
def test_a_companion_that_the_user_holds_down_is_the_second_way_out(firstbad):
    done = firstbad.json(BISECT, "--with helper<1.1")
    assert (done["first_bad"], done["ways_out"]) == ("1.2", ["lib<1.2", "helper==1.2"])
    assert "helper<1.1" in done.note("forbidden") and "needs_newer" in done["note_codes"]
    project(firstbad, "lib", "helper<1.1", pins="lib==1.0 helper==1.0 bystander==1.0")
    done = firstbad.json(UPGRADE, code=None)
    assert held(done) == [("lib", "1.1", "1.2")] and "needs_newer" in done["note_codes"]


# A release that pushes another package back


@pytest.fixture
def pushed(firstbad, index):
    """`jit` 1.0 allows no `lib` from 1.2 on. Its 0.9 allows any, and does not build."""
    publish(index, lambda new: {})
    publish(index, lambda new: {}, "bystander")
    index.add("jit", "0.9", source=True, before_build="raise RuntimeError('too old')", uploaded="2019-01-01")
    index.add("jit", "1.0", requires=["lib<1.2"])
    firstbad.write("repro.py", "import lib, jit\n")


@pytest.mark.slow
@pytest.mark.usefixtures("pushed")
def test_the_release_that_pushed_another_back_to_one_that_does_not_build(firstbad):
    done = firstbad.json(BLAME, "--with jit --with bystander")
    assert (named(done), done["ways_out"]) == ([("lib", "1.2")], ["lib==1.1"])
    assert done.note("pushes_back") == "lib 1.2 pushes jit back from 1.0 to 0.9, which does not build."


@pytest.mark.soak
@pytest.mark.usefixtures("pushed")
def test_a_bisection_names_the_release_that_pushed_but_a_pin_is_its_own_cause(firstbad):
    done = firstbad.json(BISECT, "--with jit")
    assert (done["culprit"], done["first_bad"], done["ways_out"]) == ("lib", "1.2", ["lib<1.2"])
    assert "pushes_back" in done["note_codes"]
    assert named(firstbad.json(BLAME, "--with jit --bad lib==1.3")) == [("lib", "1.2")]
    assert named(firstbad.json(BLAME, "--bad jit==0.9")) == [("jit", "0.9")]
    done = triage(firstbad, "import lib, jit", "RuntimeError: too old", more="--with jit")
    assert named(done) == [("lib", "1.2")]


# A program that was removed


@pytest.fixture
def removed(firstbad, index):
    publish(index, lambda new: {"code": "def main(): pass", "scripts": {} if new else {"frob": "lib:main"}})
    firstbad.write("repro.py", "import subprocess\nsubprocess.run(['frob'], check=True)\n")


@pytest.mark.slow
@pytest.mark.usefixtures("removed")
def test_a_program_that_a_release_removed_is_its_failure(firstbad, index):
    index.add("app", "1", requires=["lib"])
    done = firstbad.json(f"blame --with app --good 2020-01-15 {PYTHON} --jobs 1 -- frob")
    assert (named(done), done["signature"]) == ([("lib", "1.2")], "frob: command not found")


@pytest.mark.soak
@pytest.mark.usefixtures("removed")
def test_every_command_fails_a_removed_program_and_none_a_program_that_no_release_had(firstbad):
    assert firstbad.json(f"bisect repro.py -p lib {PYTHON}")["first_bad"] == "1.2"
    firstbad.write("m.toml", 'cases = ["repro.py"]\n[axes]\nlib = ["1.0", "1.3"]\n')
    assert [cell["outcome"] for cell in firstbad.json("run m.toml", code=1)["cells"]] == ["pass", "fail"]
    assert firstbad.json(f"bisect -p lib --good 1.0 {PYTHON} -- no-such-tool", code=4)["first_bad"] is None
    error = "FileNotFoundError: [Errno 2] No such file or directory: 'frob'"
    assert named(triage(firstbad, "import subprocess\nsubprocess.run(['frob'])", error)) == [("lib", "1.2")]
    project(firstbad, "lib", pins="lib==1.0")
    assert held(firstbad.json(UPGRADE, code=None)) == [("lib", "1.1", "1.2")]


def test_only_a_run_that_lacks_nothing_but_known_programs_becomes_a_failure():
    error, provider = Signature("exit", "exit 127"), {"frob": "lib"}.get
    frob, other = (child_trouble(error, [f"sh: 1: {name}: not found"], None) for name in ("frob", "gcc"))

    def judged(*reasons):
        checks = Checks(failed=dict.fromkeys(reasons, error), troubled={why: why for why in reasons})
        return with_removed_programs(Result(Outcome.ERROR, reason=reasons[0], checks=checks), provider)

    assert [judged(why).outcome for why in (frob, not_installed("frob"))] == [Outcome.FAIL] * 2
    assert (judged(frob).signature.kind, judged(frob).checks.troubled) == ("tests", {})
    assert [judged(frob, why).outcome for why in (other, "The disk is full")] == [Outcome.ERROR] * 2


def test_the_programs_of_a_wheel_and_of_a_record():
    entries = (
        "[console_scripts]\na = x:main [cli]\nb-c=x:main\n\n[pytest11]\nplugin = x\n[gui_scripts]\nd = x:main"
    )
    paths = ["x-1.data/scripts/e", "../../../bin/f", "x/bin/g"]
    assert programs_in(paths, entries) == {"a", "b-c", "d", "e", "f"}


# Two distributions with one module


@pytest.mark.parametrize(
    ("first", "second", "module"),
    [
        ({"cv2/cv2.abi3.so": "1"}, {"cv2/cv2.abi3.so": "2"}, "cv2"),
        ({"serial/__init__.py": "a = 1", "serial/x.py": ""}, {"serial/__init__.py": ""}, "serial"),
        ({"magic.py": "a = 1"}, {"magic/__init__.py": ""}, "magic"),
        ({"same.py": "a = 1"}, {"same.py": "a = 1"}, None),
        ({"nvidia/__init__.py": '"""A namespace."""\n# Nothing\n'}, {"nvidia/__init__.py": ""}, None),
        ({"zope/__init__.py": "declare_namespace(__name__)"}, {"zope/__init__.py": ""}, None),
        ({"tests/test_a.py": "a = 1", "x/README": "a"}, {"tests/test_a.py": "", "x/README": ""}, None),
    ],
)
def test_which_shared_files_hide_a_distribution(tmp_path, first, second, module):
    files = {}
    for name, contents in (("first", first), ("second", second)):
        paths = {f"lib/python3.11/site-packages/{path}": text for path, text in contents.items()}
        for path, text in paths.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        files[name] = tmp_path / name, paths
    assert overlaps(files) == ([Overlap(module, "first", "second")] if module else [])


@pytest.fixture
def twice(firstbad, index):
    publish(index, lambda new: {"code": "raise ValueError('broken')" if new else "a = 1"})
    index.add("lib-headless", "1", files={"lib/__init__.py": ""})
    firstbad.write("repro.py", "import lib\n")


@pytest.mark.slow
@pytest.mark.usefixtures("twice")
def test_a_hidden_distribution_is_never_green(firstbad):
    done = firstbad.json(BLAME, "--with lib-headless", code=3)
    assert "both ship the module lib, and that of lib-headless won" in done.note("same_module")
    # The blame has stored a pass for this very lock.
    firstbad.write("m.toml", 'cases = ["repro.py"]\nwith = ["lib-headless"]\n[axes]\nlib = ["1.3"]\n')
    (cell,) = firstbad.json("run m.toml", code=None)["cells"]
    assert cell["outcome"] == "skip" and "lib was not tested" in cell["reason"]


@pytest.mark.soak
@pytest.mark.usefixtures("twice")
def test_a_hidden_distribution_does_not_keep_another_culprit_from_being_found(firstbad, index):
    done = firstbad.json(BISECT, "--with lib-headless", code=None)
    assert done["result"] == "inconclusive" and "same_module" in done["note_codes"]
    publish(index, lambda new: {"code": "raise ValueError('other')" * new}, "other")
    firstbad.write("repro.py", "import lib, other\n")
    done = firstbad.json(BLAME, "--with lib-headless --with other")
    assert (named(done), done["ways_out"]) == ([("other", "1.2")], ["other==1.1"])
    project(firstbad, "lib", "lib-headless", "other<1.1", pins="lib==1.0 lib-headless==1 other==1.0")
    assert "same_module" in firstbad.json(UPGRADE, code=None)["note_codes"]


# A traceback with exit code 0


@pytest.fixture
def finaliser(firstbad, index):
    """Every release prints one traceback, and those from 1.2 on print another."""
    noise = "import traceback\ntry:\n    1 / 0\nexcept ArithmeticError:\n    traceback.print_exc()\n"
    publish(index, lambda new: {"code": noise + FINALISER * new})
    firstbad.write("repro.py", "import lib\n")


@pytest.mark.slow
@pytest.mark.usefixtures("finaliser")
def test_a_traceback_that_only_the_bad_side_prints_is_the_failure(firstbad):
    done = firstbad.json(BLAME)
    assert named(done) == [("lib", "1.2")] and done["signature"].endswith("has no attribute 'count'")
    assert "printed_error_sought" in done["note_codes"]


@pytest.mark.soak
@pytest.mark.usefixtures("finaliser")
def test_a_traceback_is_only_quoted_where_nothing_says_that_it_is_the_failure(firstbad):
    assert firstbad.json(BISECT)["first_bad"] == "1.2"
    assert "prints_error" not in firstbad.json(BISECT, "--bad 1.1", code=3)["note_codes"]
    assert "'count'" in firstbad.json(BISECT, "--expect KeyError", code=3).note("prints_error")
    error = "AttributeError: 'Tracker' object has no attribute 'count'"
    assert named(triage(firstbad, "import lib", error)) == [("lib", "1.2")]
    project(firstbad, "lib", pins="lib==1.0")
    assert "'count'" in firstbad.json(UPGRADE).note("prints_error")
    assert named(firstbad.json(f"blame --good 2020-01-15 {PYTHON} -- python repro.py")) == [("lib", "1.2")]


# The owner of a missing module


@pytest.mark.slow
def test_the_owner_of_a_missing_module_is_tried_first(firstbad, index):
    for name in ("a", "b", "toolbox"):
        index.add(name, "1", files={f"{name}_module/old.py": ""})
        index.add(name, "2", uploaded="2021-01-01")
    firstbad.write("repro.py", "import toolbox_module.old\n")
    done = firstbad.json(
        f"blame repro.py --with a --with b --with toolbox --good 2020-06-01 {PYTHON} --jobs 1"
    )
    assert [step["value"] for step in done["steps"] if step["phase"] == "cross"] == ["toolbox"]
