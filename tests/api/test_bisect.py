"""The main job, from the command line to the answer."""

import gzip
import math
import os
import sys

import pytest

from tests.rigs import wheels

RANGE = "--package lib --good 1.0 --bad 1.7"
PAIR = "--package lib --good 1.4 --bad 1.5 --no-fix"


def test_names_the_first_bad_version_and_then_reuses_every_probe(firstbad, lib):
    done = firstbad.json(f"bisect repro.py {RANGE} --jobs 1")
    assert (done["result"], done["last_good"], done["first_bad"]) == ("found", "1.4", "1.5")
    assert (done["culprit"], done["constraint"], done["signature"]) == (
        "lib",
        "lib<1.5",
        "ValueError: the bug",
    )
    tried = [probe["cell"]["lib"] for probe in done["probes"]]
    assert set(tried[:2]) == {"1.0", "1.7"}
    assert len(set(tried)) <= math.ceil(math.log2(8)) + 2
    assert (tried.count("1.4"), tried.count("1.5")) == (5, 4)
    assert "fail  lib 1.7" in done.err and "\x1b" not in done.err

    again = firstbad.json(f"bisect repro.py {RANGE} --jobs 2")
    assert (again["first_bad"], again.searched, len(again.fresh)) == ("1.5", [], 8)
    assert firstbad(f"bisect repro.py {RANGE}").out.startswith("lib 1.5 is the first bad version.\n")
    assert not any(probe["reused"] for probe in firstbad.json(f"bisect repro.py {PAIR} --rerun")["probes"])


@pytest.mark.slow
def test_a_change_to_anything_that_a_result_depends_on_makes_it_run_again(firstbad, lib, index, monkeypatch):
    firstbad.write("repro.py", "import local\nimport lib\nlib.work()\n")
    firstbad.write("local/__init__.py", "from . import inner\n")
    for name in ("local/inner.py", "data/rows.csv", "unrelated.py"):
        firstbad.write(name, "")
    index.add("other", "1.0")
    options = f"{PAIR} --data data --with other"

    def stored(more=""):
        return [
            cell["stored"] for cell in firstbad.json(f"bisect repro.py {options} {more} --dry-run")["cells"]
        ]

    firstbad(f"bisect repro.py {options}")
    firstbad.write("unrelated.py", "# edited")
    assert stored() == stored("--expect bug") == [True, True]
    for more in ("--env A=1", "--timeout 5", "--pass-on done", "--gpus 0"):
        assert stored(more) == [False, False], more
    for name in ("repro.py", "local/inner.py"):
        before = (firstbad.folder / name).read_text()
        firstbad.write(name, before + "# edited\n")
        assert stored() == [False, False], name
        firstbad.write(name, before)
    with monkeypatch.context() as shell:
        shell.setenv("HF_HUB_OFFLINE", "1")
        assert stored() == [False, False]
    assert stored() == [True, True]
    index.add("other", "2.0")
    assert stored() == [False, False]
    options += "==1.0"
    assert stored() == [True, True]
    firstbad.write("data/rows.csv", "1,2")
    assert stored() == [False, False]


@pytest.mark.slow
def test_bisects_a_command_in_a_project_of_many_files(firstbad, lib, index, tmp_path, monkeypatch):
    index.add("extra", "1.0", scripts={"train": "extra:main"}, code="def main():\n    import train\n")
    for path, text in wheels.project("mine", "0.1", "import lib\n", requires=["lib"]).items():
        firstbad.write(path, text)
    firstbad.write(
        "scripts/train.py",
        """
        import os, pathlib, sys
        import extra, mine
        assert "site-packages" in mine.__file__
        assert pathlib.Path("corpus/rows.csv").read_text() == "1,2"
        assert not pathlib.Path("ignored.log").exists() and not pathlib.Path("output.txt").exists()
        assert (os.environ["GIVEN"], os.environ["PASSED"]) == ("a=b", "from the shell")
        assert 1024 < int(sys.argv[1]) < 65536
        print("logging in with", os.environ["TOKEN"])
        pathlib.Path("output.txt").touch()
        mine.lib.work()
        """,
    )
    firstbad.write("needs.txt", "extra  # a comment\nlib>=1.6\n")
    firstbad.write(".gitignore", "*.log\n")
    firstbad.write("ignored.log", "")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "rows.csv").write_text("1,2")
    monkeypatch.setenv("PASSED", "from the shell")
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    options = f"{PAIR} --with . -r needs.txt --data ../corpus --env GIVEN=a=b --env PASSED --secret TOKEN"
    command = "-- python scripts/train.py {port}"

    done = firstbad.json(f"bisect {options} {command}")

    assert (done["first_bad"], done["signature"]) == ("1.5", "ValueError: the bug")
    assert not (firstbad.folder / "output.txt").exists()
    assert "logging in with [secret]" in firstbad(f"show {done['probes'][0]['id']} --log").out
    for file in (firstbad.folder / ".firstbad").rglob("*.*"):
        assert b"hunter2" not in (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes())

    firstbad.write("ignored.log", "more")
    assert firstbad.json(f"bisect {options} {command}").searched == []
    firstbad.write("src/mine/__init__.py", "import lib\nlib.work = print\n")
    assert firstbad.json(f"bisect {options} {command}", code=3)["result"] == "not-reproduced"


def test_a_tool_from_outside_the_environment_is_never_run(firstbad, lib):
    done = firstbad.json(f"bisect {PAIR} -- pytest", code=4)
    assert "--with pytest" in done["reason"]
    assert (
        "outside the environment"
        in firstbad.json(f"bisect {PAIR} --", [sys.executable, "repro.py"], code=4)["reason"]
    )


def test_a_case_declares_its_own_bisection(firstbad, lib):
    firstbad.write(
        "declared.py",
        """
        # /// script
        # dependencies = ["lib==1.0"]
        # [tool.firstbad]
        # bisect = { package = "LIB", good = "v1.4.0", bad = 1.5 }
        # ///
        import lib
        lib.work()
        """,
    )
    assert firstbad.json("bisect declared.py --no-fix")["first_bad"] == "1.5"


def test_bisects_a_parameter(firstbad, index):
    firstbad.write(
        "sized.py",
        """
        # /// script
        # [tool.firstbad]
        # params = { batch = [1, 2, 4, 8, 16] }
        # args = ["{batch}"]
        # ///
        import sys
        bytes(4 - int(sys.argv[1]))
        """,
    )
    done = firstbad.json("bisect sized.py --axis batch --good 1 --bad 16")
    assert (done["axis"], done["last_good"], done["first_bad"]) == ("batch", "4", "8")


def test_a_large_download_is_announced_before_it_starts(firstbad, index):
    index.add("lib", "1.0", size=300_000_000)
    index.add("lib", "1.1", "raise ValueError", size=200_000_000)
    firstbad.write("repro.py", "import lib")
    assert firstbad.json("bisect repro.py -p lib --good 1.0 --dry-run")["download"] == 500_000_000
    assert index.downloads == []
    progress = firstbad("bisect repro.py -p lib --good 1.0 --jobs 1 --verbose").err
    assert progress.index("200 MB to download for lib 1.1") < progress.index("downloading lib 1.1")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--case vmap_musk", "Did you mean vmap_mask?"),
        (f"repor.py {RANGE}", "repro.py"),
        ("repro.py --package tranformers", "Did you mean transformers?"),
        ("repro.py --package lib --good 1.4.5", "The nearest are 1.4 and 1.5."),
        ("repro.py --package lib --good 1.7", "both lib 1.7"),
        (f"repro.py {RANGE} --python 3.99", "Python 3.99 is not installed"),
        (f"repro.py {RANGE} --python two", "not a Python version"),
        (f"repro.py {RANGE} --with nothing-such", "no package called nothing-such"),
        (f"repro.py {RANGE} --expect (", "--expect"),
        (f"repro.py {RANGE} --data nowhere", "--data"),
        (f"repro.py {RANGE} --secret UNSET_TOKEN", "UNSET_TOKEN is not set"),
        (f"repro.py {RANGE} --as-of someday", "--as-of"),
        (f"repro.py {RANGE} --index nonsense", "neither an http(s) address nor a folder"),
        (f"{RANGE} -- torchrun --nnodes 2 train.py", "several nodes"),
        ("repro.py", "--package"),
        (RANGE, "Say what to run"),
    ],
)
def test_bad_input_gets_one_message_before_any_download(firstbad, lib, index, arguments, words):
    done = firstbad(f"bisect {arguments}", code=2)
    said = [line for line in done.err.splitlines() if not line.startswith("  Python: downloading")]
    assert words in done.err and len(said) == 1
    assert (done.out, index.downloads) == ("", [])


@pytest.mark.slow
def test_files_that_are_named_but_not_declared_count_too(firstbad, lib, tmp_path):
    firstbad.write("repro.py", "import sys, lib, shared\n[open(name) for name in sys.argv[1:]]\nlib.work()")
    named = [firstbad.write(name, "") for name in ("near.txt", "../far.txt", "../modules/shared.py")]
    command = f"{PAIR} --env PYTHONPATH={tmp_path}/modules repro.py -- near.txt {tmp_path}/far.txt"
    assert firstbad.json(f"bisect {command}")["first_bad"] == "1.5"
    for file in named:
        assert firstbad.json(f"bisect --dry-run {command}")["to_run"] == 0
        before = file.stat()
        file.write_text("# edited")
        assert firstbad.json(f"bisect --dry-run {command}")["to_run"] == 2
        file.write_text("")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_writing_the_site_into_the_project_does_not_defeat_reuse(firstbad, lib):
    firstbad(f"bisect {PAIR} -- python repro.py")
    firstbad("report")
    assert firstbad.json(f"bisect {PAIR} -- python repro.py").searched == []


@pytest.mark.parametrize(
    ("file", "source", "hint"),
    [
        ("cfg.txt", "open('CFG.TXT'.lower())", "--data cfg.txt"),
        ("src/mine/__init__.py", "import mine", "`--with .`"),
    ],
)
def test_a_slip_in_giving_the_case_gets_a_hint(firstbad, lib, file, source, hint):
    firstbad.write(file, "")
    firstbad.write("repro.py", source)
    assert hint in firstbad(f"bisect repro.py {PAIR} --as-of today", code=3).out


def test_the_project_itself_is_never_tested_as_one_of_its_releases(firstbad, lib):
    for path, text in wheels.project("lib", "1.5").items():
        firstbad.write(path, text)
    assert "which is lib too" in firstbad(f"bisect repro.py {PAIR} --with . --as-of today", code=None).out
    firstbad.write("pyproject.toml", "[project]\nname = 'Lib'")
    assert "lib itself" in firstbad(f"bisect repro.py {PAIR} --with .", code=2).err


@pytest.mark.slow
def test_cuda_libraries_on_a_machine_without_a_gpu_are_announced_with_the_flag_that_avoids_them(
    firstbad, lib, index
):
    index.add("nvidia-cublas-cu12", "12.1", size=400_000_000)
    index.add("torch", "2.0", requires=["nvidia-cublas-cu12"])
    progress = firstbad("bisect repro.py -p lib --good 1.4 --bad 1.5 --no-fix --with torch --verbose").err
    assert progress.count("--cuda cpu") == 1 and progress.index("--cuda cpu") < progress.index("downloading")


@pytest.mark.slow
def test_a_failure_in_torchs_compiler_comes_with_the_command_for_its_bisector(firstbad, index):
    for version, body in {"2.0": "pass", "2.1": "raise KeyError('aten.mm')"}.items():
        files = {
            "torch/_inductor/lowering.py": f"def lower(): {body}",
            "torch/_inductor/compiler_bisector.py": 'import sys\nassert sys.argv[1] == "run"\nprint(sys.argv[2:])',
        }
        index.add("torch", version, "from torch._inductor.lowering import lower", files=files)
    firstbad.write("repro.py", "import torch\ntorch.lower()")
    done = firstbad.json("bisect repro.py --package torch --good 2.0")
    command = done.note("compiler_bisector").split("`")[1]
    assert "['python', 'repro.py']" in firstbad(command.removeprefix("firstbad ")).out
