"""`bisect` with two packages, through the command line."""

import pytest

from orchestrator.store.store import Store


@pytest.fixture
def two(firstbad, index):
    """`app` calls a function from 1.3 on that `base` drops in 1.2. app 1.5 refuses the oldest base."""
    for minor in range(4):
        index.add("base", f"1.{minor}", "old = print" if minor < 2 else "")
    for minor in range(7):
        index.add(
            "app",
            f"1.{minor}",
            "import base\n" + "base.old()" * (minor >= 3),
            requires=["base>=1.1"] * (minor >= 5),
        )
    firstbad.write("repro.py", "import app")


@pytest.mark.slow
@pytest.mark.usefixtures("two")
def test_the_map_is_printed_stored_and_published_and_stays_out_of_the_matrices(firstbad):
    shown = firstbad("bisect repro.py -p base -p App>=1.1").out
    assert shown.startswith("app 1.3 and later fail with base 1.2 and later.\n")
    assert "cannot be installed" in shown and "(inferred)" in shown

    done = firstbad.json("bisect repro.py -p base -p app>=1.1")
    assert [(row["with"], row["last_good"], row["first_bad"]) for row in done["frontier"]] == [
        ({"app": f"1.{minor}"}, *(("1.1", "1.2") if minor >= 3 else ("1.3", None))) for minor in range(1, 7)
    ]
    assert done.searched == [] and all(probe["outcome"] != "uninstallable" for probe in done["probes"])
    assert firstbad("show", done["id"]).out.startswith(shown.partition("  failure")[0])
    assert "and later" in firstbad("show --markdown", done["id"]).out
    firstbad("report --out site")
    assert 'class="chip inferred' in next((firstbad.folder / "site/findings").iterdir()).read_text()
    with Store(create=False) as store:
        assert not store.matrices()


@pytest.mark.usefixtures("two")
@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("-p base -p app --good 1.0", "its own range"),
        ("-p base -p app -p other", "one or two"),
        ("-p base -p Base>=1.1", "Both --package name base"),
        ("-p base -p app=1.2", "not a package with a range"),
        ("-p base -p app>=9", "run from 1.0 to 1.6"),
        ("-p base -p app --fix", "Pin the other"),
        ("-p base>=1.1", "--good and --bad"),
    ],
)
def test_a_question_that_cannot_be_mapped_is_refused_with_the_cure(firstbad, options, cure):
    assert cure in firstbad("bisect repro.py", options, code=2).err
