import json
import os
import tomllib
from dataclasses import replace

import jsonschema
import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec.case import shipped_cases
from orchestrator.spec.header import read_header
from orchestrator.spec.matrix import ValueRange, read_matrix
from orchestrator.system import folders
from tests.rigs.nights import matrix, outcomes

CLEAN = """\
name = "m"
cases = ["repro.py"]
python = "3.10"
with = ["huggingface-hub"]
[axes]
torch = ["2.10", "4.57.1"]
cuda = ["cu126"]
numpy = [{ range = ">=1.26,<2" }]
[[exclude]]
torch = ["2.10"]
"""
TYPED = """\
cases = "repro.py"
python = 3.10
with = "Huggingface_Hub"
[axes]
PyTorch = [2.10, " v4.57.1"]
CUDA = 12.6
numpy = "≥1.26 <2"
[exclude]
PYTORCH = 2.10
"""
CASES = 'cases = ["repro.py"]\n'


@pytest.fixture
def read(firstbad):
    firstbad.write("repro.py", "")

    def read(text, encoding="utf-8"):
        (firstbad.folder / "m.toml").write_bytes(text.encode(encoding))
        return read_matrix("m.toml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_as_people_type_and_save_it_reads_like_a_clean_one(read, encoding):
    clean = read(CLEAN)
    assert clean.axes == {
        "torch": ("2.10", "4.57.1"),
        "cuda": ("cu126",),
        "numpy": (ValueRange(range="<2,>=1.26"),),
    }
    assert read(TYPED.replace("\n", "\r\n"), encoding) == clean


def test_a_piped_spec_finds_its_cases_in_the_working_folder(read):
    reading, writing = os.pipe()
    os.write(writing, CLEAN.encode())
    os.close(writing)
    assert replace(read_matrix(f"/dev/fd/{reading}"), spec="m.toml") == read(CLEAN)
    os.close(reading)


def test_a_project_is_a_folder_and_never_a_name_on_the_index(firstbad, read):
    folder = firstbad.write("mine/pyproject.toml", "").parent
    assert read(f'{CASES}project = "mine[test]"').cases[0].requirements == (f"{folder}[test]",)
    with pytest.raises(BadInput, match="project: .*requests does not exist"):
        read(f'{CASES}project = "requests"')


SLIPS = {
    'case = "repro.py"': "case: Scripts are listed under cases",
    'cases = ["repor.py"]': "Did you mean repro.py?",
    'cases = ["vmap_msk"]': "cases: There is no case called vmap_msk. Did you mean vmap_mask?",
    'cases = ["repro.py", "./repro.py"]': "Two are called repro",
    'name = "x"': "there is nothing to run",
    f"cases = {['a'] * 1001}": "cases: There are 1,001, and the limit is 1,000",
    "#" * 1_000_001: "over the limit of 1,000,000 bytes",
    "```toml": "Remove the Markdown fences",
    '[axes]\nlib = 1\ncases = ["repro.py"]': "axes.cases: In TOML, a key belongs to the [table] above it",
    '[[case]]\nname = "x"': "case[0].command: This key is needed",
    '[[case]]\nname = "x"\ncommand = "true"\ntimout = 1': "case[0].timout: There is no such key. Did you mean timeout?",
    '[[case]]\nname = "x"\ncommand = "true"\nlauncher = "torchrun"': "case x: launcher: It is for scripts",
    '[[case]]\nname = "x"\ncommand = "true"\ndata = "dat"': "case x: data: There is no file or folder dat",
    '[[case]]\nname = "x"\ncommand = "true"\nexpect = "\\d"': "'single quotes'",
}
BELOW_CASES = {
    "overide = true": "overide: There is no such key. Did you mean override?",
    'torch = ["2.9.0"]': "torch: Put it below an [axes] line",
    "python = [3.10, 3.11]\naxes.python = [3.12]": "python: axes.python lists other versions",
    'python = "--help"': "python: '--help' is not a Python version",
    'with = ["--index-url=http://127.0.0.1:9"]': "with: '--index-url=http://127.0.0.1:9' is not a requirement",
    "axes.lib = [4.54.1]": "Put versions in quotes",
    "axes.lib = [“1”]": "Use straight quotes",
    "axes.lib =\xa01": "invisible character U+00A0",
    "axes.lib = []": "axes.lib: It has no values",
    'axes.lib = "lastest"': "axes.lib: 'lastest' is not a version of lib. Did you mean latest?",
    'axes.lib = "1; touch x"': "is not a version of lib",
    'axes.lib = "-e"': "is not a version of lib",
    'axes.lib = "git+ssh://-oProxyCommand=x/y"': "is not a requirement",
    'axes.lib = "http://127.0.0.1:9/other-1-py3-none-any.whl"': "holds other, not lib",
    'axes."--lib" = 1': "'--lib' is not a package name",
    'axes."$(id)" = 1': "is not a package name",
    'axes.image = "--privileged"': "is not an image",
    'axes.cuda = "gpu"': "axes.cuda: 'gpu' is not a torch build",
    'axes.lib = { pick = "minr" }': "Did you mean minor?",
    'axes.lib = { rnge = ">1" }': "axes.lib: rnge: There is no such key. Did you mean range?",
    'axes.lib = { range = "^1" }': "is not a range of versions",
    'axes.ruamel.yaml = ["1"]': 'needs quotes: "ruamel.yaml"',
    "axes.torch = 1\naxes.pytorch = 2": "axes.pytorch: This is the axis torch",
    'axes.env.a = { "A B" = 1 }': "is not just the name of a variable",
    "axes.torch = 1\nexclude.troch = 1": "exclude: troch is not an axis, and no case pins it. Did you mean torch?",
    'with = "numpy"\nwhen = { numpy = "<2", with = "x" }': "when: The version of numpy in repro is not known",
    'exclude.python = "<3.10"': "Make python an axis",
    'axes.lib = 1\nexclude.lib = "latest"': "A rule cannot say latest",
    "[[exclude]]": "exclude: It has no condition",
    'known.case = "rpro"': "known: There is no case called rpro. Did you mean repro?",
    "[axes]\n" + "".join(f"p{n} = {list(range(10))}\n" for n in range(30)): "and the limit is 100,000",
}


def test_a_slip_names_the_file_and_its_cause_before_the_index_is_asked(firstbad, index):
    firstbad.write("repro.py", "")
    for text, said in (SLIPS | {CASES + text: said for text, said in BELOW_CASES.items()}).items():
        firstbad.write("m.toml", text)
        error = firstbad("run m.toml", code=2).err
        assert error.startswith("error: m.toml") and said in error, text[:200]
    assert index.requests == []


def test_a_slip_on_the_command_line_is_named_too(firstbad, index):
    matrix(firstbad, "lib = 1")
    for words, said in {
        "run quik": "Did you mean quick?",
        "run n.toml": "Did you mean m.toml?",
        "run repro.py": "is a script, not a matrix",
        "run .": "is a folder",
        f"run {'m' * 300}": "There is no matrix",
        "run ~nobody-here/m.toml": "does not exist",
        "run m.toml --shard 0/2": "--shard: Write it as I/N",
        "run m.toml --max-time soon": "--max-time: 'soon' is not a length of time",
        "run m.toml --max-age 99999999999d": "--max-age: '99999999999d' is over the limit",
        "run m.toml --cell lib": "--cell: Write it as NAME=VALUE",
        "run m.toml --cell lbi=1": "Did you mean lib?",
        "run m.toml --cell lib=--pre": "--cell: '--pre' is not a version",
        "run m.toml --secret ABSENT_TOKEN": "ABSENT_TOKEN is not set",
    }.items():
        assert said in firstbad(words, code=2).err, words
    assert index.requests == []


def test_what_the_index_lacks_is_refused_before_any_download(firstbad, index, lib):
    for axes, said in {
        'lib = ["1.0", "1.55"]': "m.toml: axes.lib: lib has no version 1.55. The nearest is 1.7.",
        'lib = ">=2"': "m.toml: axes.lib: Nothing is in the range >=2",
        "troch = 1": "Did you mean torch?",
    }.items():
        matrix(firstbad, axes)
        assert said in firstbad("run m.toml", code=2).err
    assert index.downloads == []


def test_odd_names_stay_names_in_a_locale_that_knows_only_ascii(firstbad, index):
    name = "-é $(touch x); `touch x`"
    firstbad.write(
        f"a b/{name}.py", "import os, sys\nassert sys.argv[1:] == [os.environ['V']] == ['$(touch x)']"
    )
    header = "# /// script\n# tool.firstbad = { args = '{p}', params.p = '$(touch x)' }\n# ///\n"
    script = firstbad.folder / f"a b/{name}.py"
    script.write_text(header + script.read_text())
    matrix(firstbad, "env.a.V = '$(touch x)'", f'name = "{name}"\ncases = "a b/{name}.py"')
    process = firstbad.spawn("run m.toml --json", env=os.environ | {"LC_ALL": "C"})
    out, err = process.communicate()
    assert outcomes(json.loads(out)) == {"a $(touch x)": "pass"}, err


def test_the_schemas_take_every_shipped_spec_and_refuse_slips(firstbad):
    matrices, cases = (
        jsonschema.Draft202012Validator(firstbad("schema", kind).json) for kind in ("matrix", "case")
    )
    for validator in (matrices, cases):
        validator.check_schema(validator.schema)
    specs = sorted(folders.shipped("matrix").glob("*.toml"))
    for text in [CLEAN, TYPED, *(path.read_text() for path in specs)]:
        matrices.validate(tomllib.loads(text))
    for path in shipped_cases().values():
        cases.validate(read_header(path.read_text(), path.name)["tool"]["firstbad"])
    assert specs and all(read_matrix(path).cases for path in specs)
    for slip in [
        "overide = true",
        'axes.lib.pick = "minr"',
        "axes.lib = [[1]]",
        "when.lib = 1",
        "case.name = 1",
    ]:
        assert not matrices.is_valid(tomllib.loads(slip)), slip
    assert not cases.is_valid({"launcher": "mpirun"})
