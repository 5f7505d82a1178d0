import pytest

from orchestrator.probe.logs.root import root_failure
from orchestrator.spec.case import find_case

SITE = "/opt/env/lib/python3.11/site-packages"
TRACEBACK = f"""\
Traceback (most recent call last):
  File "/srv/train.py", line 9, in <module>
    main()
  File "{SITE}/sklearn/base.py", line 20, in fit
    return step()
  File "{SITE}/huggingface_hub/api.py", line 5, in step
    raise ValueError(text)
ValueError: "a[0]" is not (yet) a \\d key
"""


@pytest.mark.parametrize("space", [" ", "\N{NO-BREAK SPACE}"])
def test_a_case_from_a_log_expects_that_failure_and_needs_the_packages_on_its_stack(firstbad, space):
    firstbad.write("crash.txt", TRACEBACK.replace(" ", space))
    firstbad("new cases/crash --from-log crash.txt")
    case = find_case("cases/crash.py")
    assert (case.requirements, case.launcher) == (("scikit-learn", "huggingface-hub"), "python")
    assert root_failure(TRACEBACK).matches(case.expect)
    assert not root_failure(TRACEBACK.replace("yet", "now")).matches(case.expect)


def test_a_package_is_not_guessed_from_the_name_of_a_module(firstbad):
    firstbad.write("crash.txt", TRACEBACK.replace("huggingface_hub", "corp_tools"))
    firstbad("new crash --from-log crash.txt")
    assert find_case("crash.py").requirements == ("scikit-learn",)
    assert "these modules: corp-tools" in (firstbad.folder / "crash.py").read_text()


def test_the_launcher_and_the_number_of_processes_come_from_the_log(firstbad):
    firstbad.write("crash.txt", "".join(f"[rank3]: {line}\n" for line in TRACEBACK.splitlines()))
    firstbad("new crash --from-log crash.txt")
    case = find_case("crash.py")
    assert (case.launcher, case.nproc, case.requirements[-1]) == ("torchrun", 4, "torch")


def test_an_empty_case_skips_until_it_is_filled_in(firstbad, lib):
    firstbad("new empty")
    done = firstbad.json("bisect empty.py -p lib --good 1.0 --bad 1.1 --as-of today", code=4)
    assert {probe["outcome"] for probe in done["probes"]} == {"skip"}


@pytest.mark.parametrize(
    ("options", "message"), [("taken", "exists already"), ("fresh --from-log taken.py", "shows no traceback")]
)
def test_nothing_is_written_on_bad_input(firstbad, options, message):
    taken = firstbad.write("taken.py", "mine")
    assert message in firstbad("new", options, code=2).err
    assert (taken.read_text(), list(firstbad.folder.iterdir())) == ("mine", [taken])
