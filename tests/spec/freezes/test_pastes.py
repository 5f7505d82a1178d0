import json
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes.pip_lines import read_pins
from orchestrator.spec.freezes.reading import parse_freeze, read_freeze

SAMPLES = Path(__file__).parent / "samples"
TEXTS = {path.name: path.read_text(encoding="utf-8") for path in sorted(SAMPLES.iterdir())}
STACK = {"jinja2": "3.1.2", "numpy": "1.26.4", "torch": "2.2.2", "typing-extensions": "4.10.0"}
HUB = {"huggingface-hub": "0.36.0", "torch": "2.2.2", "transformers": "4.57.1"}
EXPECTED = {
    "pip-freeze.txt": ("pip freeze", STACK, None, True),
    "pip-list.txt": ("pip list", STACK, None, True),
    "pip-list.json": ("pip list", STACK, None, True),
    "conda-list.txt": ("conda list", STACK, "3.10.14", True),
    "micromamba-list.txt": ("conda list", STACK, "3.10.14", True),
    "conda-export.txt": ("conda list", STACK, "3.10.14", True),
    "conda-env.yml": ("conda env export", STACK, "3.10.14", True),
    "collect-env.txt": ("collect_env", STACK, "3.10.14", False),
    "transformers-env.txt": ("transformers env", HUB, "3.10.14", False),
    "ds-report.txt": ("ds_report", {"deepspeed": "0.14.0", "torch": "2.2.2"}, "3.10", False),
}
DISGUISES = {
    "fenced": lambda text: f"It broke with numpy 9.9, see\n\n```text\n{text}```\nThanks\n",
    "in prose": lambda text: f"Here is what I have:\n{text}\nThanks\n",
    "quoted": lambda text: textwrap.indent(f"```\n{text}```", "> ", lambda _: True),
    "commented": lambda text: textwrap.indent(text, "# "),
    "indented": lambda text: textwrap.indent(text, "    "),
    "flattened": lambda text: " ".join(text.split()),
    "flattened with its spaces": lambda text: text.replace("\n", " "),
    "flattened in a fence": lambda text: f"Mine is ``` {' '.join(text.split())} ``` if it helps",
    "from a web page": lambda text: text.replace(" ", "\xa0").replace("\n", " \r\n\r\n"),
    "stamped": lambda text: textwrap.indent(text, "2024-05-01T10:00:00.1234567Z ", lambda _: True),
    "from gh run view": lambda text: textwrap.indent(text, "test (3.10)\tRun it\t2024-05-01T10:00:00.12Z "),
    "from GitLab": lambda text: textwrap.indent(text, "2024-05-01T10:00:00.123456Z 01O "),
    "from Jenkins": lambda text: textwrap.indent(text, "[10:00:00] "),
    "logged": lambda text: textwrap.indent(text, "web-1  | 2024-05-01 10:00:00,123 - INFO - "),
    "from BuildKit": lambda text: textwrap.indent(text, "#8 12.34 "),
    "coloured": lambda text: "".join(f"\x1b[92m{line}\x1b[0m\n" for line in text.splitlines()),
}


def parse(text, python=None):
    return parse_freeze(text, SAMPLES, python)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_format_is_recognised_and_wholly_understood(name):
    freeze = read_freeze(SAMPLES / name)
    assert (freeze.format, freeze.pins, freeze.python, freeze.complete) == EXPECTED[name]
    assert (freeze.cuda, freeze.loose, freeze.unavailable, freeze.not_understood) == ("cu121", (), {}, ())


@pytest.mark.parametrize("name", EXPECTED)
def test_the_way_of_pasting_changes_nothing(name):
    for way, disguise in DISGUISES.items():
        freeze = parse(disguise(TEXTS[name]))
        assert (freeze.format, freeze.pins, freeze.python, freeze.complete) == EXPECTED[name], way
        assert (freeze.cuda, freeze.loose) == ("cu121", ()), way


SITE = "in /opt/lib/python3.10/site-packages"
# Tools' own forms are believed for any name. `numpy` and `scikit-learn` are well known, and `demo` is not.
TOOLS = {
    "pip": "Collecting demo\n  Downloading demo-1.2.tar.gz (1 kB)\nSuccessfully installed a-b-2.0rc1 demo-1.2",
    "pip, twice": "Successfully installed demo-1.1 x-1\nSuccessfully uninstalled x-1\n"
    "Successfully installed a_b-2.0rc1 demo-1.2",
    "pip, satisfied": f"Requirement already satisfied: demo {SITE} (1.2)\n"
    f"Requirement already satisfied: a.b[x]<3,>=1 {SITE} (from demo==1.2) (2.0rc1)",
    "a list, then pip": "a-b==2.0rc1\ndemo==1.1\n$ pip install -U demo\nSuccessfully installed demo-1.2",
    "uv": "Installed 2 packages in 5ms\n ~ a-b==2.0rc1\n - demo==1.1\n + demo==1.2\n - gone==1.0",
    "uv lock": "Resolved 3 packages in 1ms\nAdded a-b v2.0rc1\nUpdated demo v1.1 -> v1.2\nRemoved gone v1.0",
    "a diff": "@@ -1,2 +1,2 @@\n a-b==2.0rc1\n+demo==1.2\n-demo==1.1",
    "Poetry": "Package operations: 1 install\n  - Removing gone (1.0)\n  • Installing a-b (2.0rc1)\n"
    "  - Downgrading demo (1.3 -> 1.2)",
    "PDM": "Synchronizing working set\n  ✔ Install a-b 2.0rc1 successful\n  ✔ Update demo 1.1 -> 1.2 successful",
    "uv tree": "app v0.1.0\n├── demo[x] v1.2\n│   └── a-b v2.0rc1 (extra: x)\n└── a-b v2.0rc1 (*)",
    "pipdeptree": "demo==1.2\n└── a-b [required: >=1,<3, installed: 2.0rc1]",
    "old pipdeptree": "demo==1.2\n  - a-b [required: Any, installed: 2.0rc1]",
    "a command": "!pip install -q --timeout 60 'demo==1.2' \\\n  a-b==2.0rc1 > /dev/null",
    "a Dockerfile": "RUN python -m pip install -r base.txt demo==1.2 a-b==2.0rc1 && rm x",
    "Markdown": "| **Package** | **Version** |\n|:--|--:|\n| `demo` | 1.2 |\n| Ubuntu | 22.04 |\n| a-b | v2.0rc1 |",
    "Markdown, open": "Package | Version\n--- | ---\ndemo | 1.2\na-b | 2.0rc1",
    "a box": "┃ Package ┃ Version ┃\n┡━━━━━━━━━╇━━━━━━━━━┩\n│ a-b     │ 2.0rc1  │\n│ demo    │ 1.2     │",
    "bullets of pins": "- demo==1.2\n1. `a-b==2.0rc1`",
}
PEOPLE = [
    "- numpy: 1.26.4\n- **sklearn:** v1.4.0\n* `demo` version: 1.2 (from pip)\n- Python: 3.10.14\nThanks",
    "1. NumPy 1.26.4\n2. scikit-learn - 1.4.0\n3. demo (1.2)\n4. Python 3.10.14",
    "Versions: numpy 1.26.4, scikit-learn 1.4.0, demo 1.2, Python 3.10.14",
    "INSTALLED VERSIONS\n------\npython     : 3.10.14.final.0\npython-bits: 64\nOS-release : 5.15.0-91\n\n"
    "numpy      : 1.26.4\nscipy      : None\nsklearn    : 1.4.0\ndemo       : 1.2",
    "System:\n    python: 3.10.14 (main) [GCC 11]\n\n  sklearn: 1.4.0\n    numpy: 1.26.4\n     demo: 1.2",
    "| Library | Version |\n|-|-|\n| Python | 3.10.14 |\n| numpy | 1.26.4 |\n| sklearn | 1.4.0 |\n| demo | 1.2 |",
    'Python 3.10.14\nName: demo\nVersion: 1.2\n---\nnumpy.__version__ = \'1.26.4\'\n"sklearn": "1.4.0",',
]


@pytest.mark.parametrize("tool", TOOLS)
def test_what_an_installer_printed_is_read_as_it_ended(tool):
    for way in ("indented", "fenced", "stamped", "coloured"):
        freeze = parse(DISGUISES[way](f"{TOOLS[tool]}\n"))
        assert (freeze.pins, freeze.loose, freeze.unavailable) == (
            {"a-b": "2.0rc1", "demo": "1.2"},
            (),
            {},
        ), way


@pytest.mark.parametrize("text", PEOPLE)
def test_a_written_list_installs_only_names_that_are_known(text):
    freeze = parse(text)
    assert (freeze.pins, freeze.doubtful) == ({"numpy": "1.26.4", "scikit-learn": "1.4.0"}, {"demo": "1.2"})
    assert (freeze.python, freeze.complete) == ("3.10.14", False)


def test_poetry_show_is_told_from_other_rows_with_a_description():
    rows = [
        "a-long-name 23.0.0 Does 2 things",
        "b       (!) 1.3.0  Not yet installed",
        "c           5.0.1  More",
    ]
    assert parse("\n".join(rows)).pins == {"a-long-name": "23.0.0", "b": "1.3.0", "c": "5.0.1"}
    assert parse("\n".join(["demo==1.2", *rows[::-1]])).pins == {"demo": "1.2"}


@pytest.mark.parametrize(
    "log",
    [
        "Obtaining file:///src\nCollecting Demo>=1 (from app==0.1)\nSuccessfully installed app-0.1 demo-1.2",
        "Processing /src\nCollecting demo\nSuccessfully installed app-0.1 demo-1.2",
        " + app==0.1 (from file:///src)\n + demo==1.2",
        "Package operations: 2 installs\n- Installing app (0.1 /src)\n- Installing demo (1.2)",
    ],
)
def test_the_project_in_a_log_is_not_taken_for_its_namesake(log):
    freeze = parse(log)
    assert (freeze.pins, list(freeze.private)) == ({"demo": "1.2"}, ["app"])


def test_several_reports_in_one_paste_add_up():
    freeze = parse(TEXTS["ds-report.txt"] + TEXTS["collect-env.txt"] + TEXTS["transformers-env.txt"])
    assert freeze.format == "ds_report and collect_env and transformers env"
    assert freeze.pins == STACK | HUB | {"deepspeed": "0.14.0"}
    assert (freeze.python, freeze.not_understood) == ("3.10.14", ())


def test_two_environments_in_one_paste_are_refused():
    with pytest.raises(BadInput, match="numpy is listed as both 1.26.4 and 2.0.0"):
        parse("Good:\n```\nnumpy==1.26.4\n```\nBad:\n```\nnumpy==2.0.0\n```")


def test_pip_is_believed_over_conda_and_the_other_is_reported():
    freeze = parse("[pip3] torch==2.3.0\n[conda] pytorch 1.13.1 cpu_py310hd11e9c7_1 conda-forge")
    assert (freeze.pins, freeze.cuda) == ({"torch": "2.3.0"}, None)
    assert freeze.not_understood == ("torch 1.13.1 (also listed as 2.3.0, which is used)",)


@pytest.mark.parametrize(
    ("text", "cuda"),
    [
        ("torch==2.2.2", None),
        ("torch==2.2.2+cpu.cxx11.abi", "cpu"),
        ("torch==2.2.2+rocm5.7", "rocm5.7"),
        ("PyTorch version: 2.2.2\nCUDA used to build PyTorch: None\nCUDA runtime version: 12.1", "cpu"),
        ("PyTorch version: 2.2.2\nCUDA used to build PyTorch: Could not collect", None),
        ("PyTorch version     : 2.2.2.post300\n[conda] pytorch 2.2.2 cuda120_py311h68_300", "cu120"),
        ("pytorch 2.2.2 py3.10_cpu_0 pytorch\npytorch-cuda 11.7 h778d358_5 pytorch", "cpu"),
        ("dependencies:\n- pytorch=2.2.2\n- pytorch-cuda=11.8", "cu118"),
    ],
)
def test_the_build_of_torch_is_told_from_the_toolkit(text, cuda):
    freeze = parse(text)
    assert (freeze.pins, freeze.cuda) == ({"torch": "2.2.2"}, cuda)


@pytest.mark.parametrize(
    ("text", "name", "reason"),
    [
        ("torch==2.14.0a0+git78e00e9", "torch", "built from source"),
        ("deepspeed info ....... 0.14.1+f583d42, f583d42, master", "deepspeed", "built from source"),
        ("- `transformers` version: 5.0.0.dev0", "transformers", "built from source"),
        ("vllm==0.6.0+cu118", "vllm", "third party"),
        ("pytz===2013d", "pytz", "not a version"),
        ("six @ file:///croot/six_1644875935023/work", "six", "from file:///croot"),
        ("apex @ file:///w/apex-0.1-cp310-cp310-linux_x86_64.whl", "apex", "from file:///w"),
        ("# Editable install with no version control (My_App==0.1)\n-e /src/a b", "my-app", "of /src/a b"),
        ("-e git+https://me:pw@example.org/app@0a1b#egg=app", "app", "git+https://example.org/app@0a1b"),
        (
            "Package Version Editable project location\napp 0.1 /src/a b",
            "app",
            "editable install of /src/a b",
        ),
    ],
)
def test_what_no_index_has_is_never_pinned(text, name, reason):
    freeze = parse(text)
    assert (freeze.pins, list(freeze.unavailable)) == ({}, [name])
    assert reason in freeze.unavailable[name]


def test_a_folder_named_like_a_package_does_not_hide_its_pin():
    freeze = parse("flask==2.2.2\n-e /src/flask")
    assert freeze.pins == {"flask": "2.2.2"}
    assert freeze.not_understood == ("an editable install of /src/flask",)


def test_the_location_in_a_verbose_list_is_not_an_editable():
    freeze = parse(
        "Package Version Editable project location Location Installer\n"
        "app 0.1 /src/app /env/site-packages pip\nsix 1.17.0 /env/site-packages pip"
    )
    assert (freeze.pins, list(freeze.unavailable)) == ({"six": "1.17.0"}, ["app"])


def test_conda_list_supplies_the_versions_that_pip_freeze_hides():
    freeze = parse("numpy @ file:///croot/numpy_1708638617955/work\n" + TEXTS["conda-list.txt"])
    assert (freeze.pins, freeze.unavailable) == (STACK, {})


def test_a_wheel_of_an_index_is_a_pin_and_any_other_address_is_kept():
    others = (
        "en @ https://example.org/releases/en-3.7-py3-none-any.whl",
        "lib @ git+https://example.org/l@0a",
    )
    torch = "torch @ https://example.org/whl/cu121/torch-2.1.0%2Bcu121-cp310-cp310-linux_x86_64.whl#sha256=ab"
    freeze = parse("\n".join([*others, torch]))
    assert (freeze.pins, freeze.cuda, freeze.loose) == ({"torch": "2.1.0"}, "cu121", others)
    assert freeze.wheels == {"torch": "torch-2.1.0+cu121-cp310-cp310-linux_x86_64.whl"}


def test_a_requirements_file_keeps_its_ranges_and_not_its_comments(tmp_path):
    (tmp_path / "base.txt").write_text("six==1.17.0\n")
    (tmp_path / "r.txt").write_text(
        "-i https://me:pw@example.org/simple\n-r base.txt\nFlask\nnumpy>=1.2\n# scipy==1.0\n"
        "uvicorn[standard]==0.30.0 \\\n  --hash=sha256:ab\ntomli==2.0.1 ; python_version < '3.11'\n"
    )
    freeze = read_freeze(tmp_path / "r.txt", "3.12")
    assert (freeze.format, freeze.complete) == ("requirements file", False)
    assert freeze.pins == {"six": "1.17.0", "uvicorn": "0.30.0"}
    assert set(freeze.loose) == {"flask", "numpy>=1.2", "uvicorn[standard]"}
    assert (freeze.indexes, freeze.not_understood) == (("https://me:pw@example.org/simple",), ())


def test_markers_follow_the_python_that_the_paste_states():
    freeze = parse("Python version: 3.9.18\na==1 ; python_version < '3.10'\na==2 ; python_version >= '3.10'")
    assert (freeze.pins, freeze.assumed_python) == ({"a": "1"}, None)


def test_a_written_environment_file_has_ranges():
    freeze = parse(
        "dependencies:\n- python=3.10\n- numpy=1.24\n- scipy>=1.9,<2\n- conda-forge::pyyaml=6.0.1\n"
        "- libgcc-ng\n- librosa\n- pip:\n- six==1.17.0\n"
    )
    assert (freeze.python, freeze.complete) == ("3.10", False)
    assert freeze.pins == {"pyyaml": "6.0.1", "six": "1.17.0"}
    assert freeze.loose == ("numpy==1.24.*", "scipy<2,>=1.9", "librosa")


def test_conda_variables_stay_as_written():
    assert parse(TEXTS["conda-env.yml"]).variables == {"OMP_NUM_THREADS": "010"}


@pytest.mark.parametrize(
    "text",
    [
        "a==1\n...\nz==1",
        "z==1\na==1",
        "a==1\nb==1 2\nz==1",
        "a    1.0\nz    1.0",
    ],
)
def test_a_list_with_holes_is_not_complete(text):
    freeze = parse(text)
    assert (list(freeze.pins), freeze.complete) == (["a", "z"], False)


def test_the_rows_after_a_break_in_a_table_are_doubtful():
    freeze = parse("Package Version\na       1\nb ?\nz       1.0")
    assert (freeze.pins, freeze.doubtful, freeze.complete) == ({"a": "1"}, {"z": "1.0"}, False)


@pytest.mark.parametrize(
    "line", ["PyTorch version: 2.1 and 2.2", "PyTorch version: 2.x", "Demo version: 3.0", "Ubuntu 22.04"]
)
def test_doubtful_lines_of_a_report_are_listed(line):
    freeze = parse(f"- `transformers` version: 4.57.1\n{line}")
    assert (freeze.pins, freeze.not_understood) == ({"transformers": "4.57.1"}, (line,))


@pytest.mark.parametrize("text", ["", "# todo", "It fails.\nThanks", "Python version: 3.11.2", "{}"])
def test_a_file_with_no_package_is_refused_by_name(tmp_path, text):
    (tmp_path / "good.txt").write_text(text)
    with pytest.raises(BadInput, match="good.txt: No package is listed"):
        read_freeze(tmp_path / "good.txt")


PROSE = [
    *("Thanks", "thanks", "cheers", "requests", "Hello [world]", "retries=3", "batch_size = 32", "loss<0.5"),
    *("rank==0", "Ubuntu 22.04", "ubuntu==22.04", "Python: 3.11", "Step 2", "step 2", "Chrome 120.0"),
    *("accuracy   0.93", "| epoch | 1.5 |", "see @ https://example.org/issues/1", "loss=0.5 lr=0.1"),
    *("git+https://example.org/other", "- node: 18.1", "Added support v2.0", "Installing firmware (1.2.3)"),
    *("pip install fails for me", "- feature v2.0", "Chrome 120.0, Safari 17.1", "Successfully installed it"),
    *(
        "- numpy 1.26.4 (works)",
        "numpy 1.26.4 worked",
        "numpy: 1.26.4 worked",
        "Successfully installed cuda-12.1",
        "Name: Bob\nVersion: 1.0",
    ),
]


@pytest.mark.parametrize("listing", ["demo==1.3", "Package    Version\n---------- -------\ndemo       1.3"])
@pytest.mark.parametrize(
    "form", ["It fails.\n{0}\n\n{1}\n", "{1}\n{0}\nAny idea?", "```\n{0}\n```\n```\n{1}\n```"]
)
def test_prose_beside_a_list_is_never_installed(listing, form):
    for line in PROSE:
        if "   " in line or "|" in line:
            line = f"My results:\n{line}"
        freeze = parse(form.format(listing, line))
        assert (freeze.pins, freeze.loose) == ({"demo": "1.3"}, ()), line


@pytest.mark.parametrize(
    ("name", "loose"), [("issue.md", ()), ("bad.txt", ()), ("requirements-dev.txt", ("thanks",))]
)
def test_a_lone_word_is_a_package_only_in_a_requirements_file(tmp_path, name, loose):
    (tmp_path / name).write_text("demo==1.3\nthanks\n")
    freeze = read_freeze(tmp_path / name)
    assert (freeze.pins, freeze.loose) == ({"demo": "1.3"}, loose)


def test_rows_that_were_cut_from_pip_list_count_but_a_table_of_scores_does_not():
    listed = "boltons        23.0.0\ntext-unidecode 1.3\nzope.event     5.0.1"
    freeze = parse(f"I have:\n```\n{listed}\n```\nScores:\n```\nacc   0.9\nloss  0.1\nrate  0.5\n```\nThanks")
    assert freeze.pins == {"boltons": "23.0.0", "text-unidecode": "1.3", "zope-event": "5.0.1"}


def test_a_lone_word_does_not_cast_doubt_on_the_ranges_beside_it():
    assert parse("demo>=1.3\nother==2.0\nthanks").loose == ("demo>=1.3",)


def test_a_doubtful_version_holds_for_a_package_that_is_named_elsewhere():
    freeze = parse("I have these:\ndemo   1.3\nStep   2.1\nnumpy = 1.26.4")
    assert freeze.pins == {"numpy": "1.26.4"}
    assert freeze.confirming({"demo"}).pins == {"demo": "1.3", "numpy": "1.26.4"}


@pytest.mark.parametrize(
    "text",
    [
        "dependencies:\n- six=1.17.0\n- corp\n- corp2>=1",
        "dependencies:\n- six=1.17.0\n- corp=1.0.0",
        "channels:\n- house\ndependencies:\n- six=1.17.0=py_0\n- corp=1.0.0=py_0",
        "six 1.17.0 py_0 conda-forge\ncorp 1.0.0 py_0 house",
        "conda-forge::six=1.17.0=py_0\nhouse::corp=1.0.0=py_0",
        "https://example.org/conda-forge/noarch/six-1.17.0-py_0.conda\nhttps://example.org/house/noarch/corp-1.0-py_0.conda",
    ],
)
def test_a_conda_name_is_not_taken_for_its_namesake_without_evidence(text):
    freeze = parse(text)
    assert (freeze.pins, freeze.loose) == ({"six": "1.17.0"}, ())


def test_typed_pins_may_have_ranges_extras_and_a_python():
    freeze = read_pins("Demo == 1.3, a[x,y]=2.0 b>=1,<2,torch==2.2.2+cpu python==3.10")
    assert (freeze.pins, freeze.loose) == (
        {"a": "2.0", "demo": "1.3", "torch": "2.2.2"},
        ("a[x,y]", "b<2,>=1"),
    )
    assert (freeze.python, freeze.cuda, freeze.complete) == ("3.10", "cpu", False)


@pytest.mark.parametrize("text", ["demo==1.3 thanks", "demo==", "demo==latest", "python>=3.10"])
def test_a_typed_word_that_is_no_pin_is_refused(text):
    with pytest.raises(BadInput, match="is not a pin"):
        read_pins(text)


def rows(form, header=""):
    return lambda pins: header + "".join(form.format(*pin) + "\n" for pin in sorted(pins.items()))


WRITERS = [
    rows("{}=={}"),
    rows("{} {}", "Package Version\n------- -------\n"),
    rows("{} {} pyhd8ed1ab_0 conda-forge", "# Name Version Build Channel\n"),
    rows("{}={}=py311h0a1b2c3_0"),
    rows("  - {}={}=py_0", "dependencies:\n"),
    rows("[pip3] {}=={}"),
    lambda pins: json.dumps([{"name": name, "version": version} for name, version in pins.items()]),
]
NAMES = st.tuples(st.sampled_from(["", "x-", "q2-"]), st.text("jkwz", min_size=1, max_size=4)).map("".join)
VERSIONS = st.builds(
    "{}.{}{}".format, st.integers(0, 30), st.integers(0, 30), st.sampled_from(["", "rc1", ".0"])
)


@settings(max_examples=80, deadline=None)
@given(
    st.dictionaries(NAMES, VERSIONS, min_size=1), st.sampled_from(WRITERS), st.sampled_from(list(DISGUISES))
)
def test_any_pins_are_read_back_from_any_paste(pins, write, way):
    assert parse(DISGUISES[way](write(pins))).pins == pins


EDITS = st.tuples(
    st.floats(0, 1),
    st.integers(0, 12),
    st.sampled_from([*"\n =\"'[]{}:#-@;.\0", "", "```", "-e ", "-r ", "file://["]) | st.text(max_size=2),
)


@settings(max_examples=150, deadline=None)
@given(st.sampled_from(list(TEXTS)), st.lists(EDITS, max_size=4))
def test_damaged_samples_give_clean_pins_or_bad_input(name, edits):
    text = TEXTS[name]
    for where, removed, inserted in edits:
        at = int(where * len(text))
        text = text[:at] + inserted + text[at + removed :]
    try:
        freeze = parse(text)
    except BadInput:
        return
    for package, version in freeze.pins.items():
        assert canonicalize_name(package, validate=True) == package
        assert Version(version).public == version
    assert not freeze.pins.keys() & freeze.unavailable.keys()
    assert not any(line.startswith("-") for line in freeze.loose)


def test_json_is_read_in_any_key_order_and_refused_when_cut_short():
    assert parse('[{"version": "1.17.0", "name": " six "}]').pins == {"six": "1.17.0"}
    with pytest.raises(BadInput, match="JSON list is damaged"):
        parse(TEXTS["pip-list.json"][:50])
