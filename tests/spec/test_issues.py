"""Reading the text of an issue, in the forms that people write."""

import textwrap

import pytest

from orchestrator.probe.logs.root import root_failure
from orchestrator.spec.header import read_header
from orchestrator.spec.issues.report import read_report

CODE = 'import demo\n\ndef main():\n    # load it\n    demo.load("a")\n\nmain()\n'
ERROR = "TypeError: load() takes no path"
TRACEBACK = (
    f'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n    demo.load("a")\n{ERROR}\n'
)


def read(text, *given):
    return read_report(text, root_failure, given)


def fenced(text, language=""):
    return f"```{language}\n{text}```\n"


FORMS = {
    "template": f"<!--\n```python\nimport example\n```\n-->\n"
    f"### Code\n\n{fenced(CODE, 'python')}\n### Log\n\n{fenced(TRACEBACK, 'shell')}",
    "crlf": f"{fenced(CODE)}{fenced(TRACEBACK)}".replace("\n", "\r\n"),
    "one block": fenced(f"$ cat a.py\n{CODE}$ python a.py\nloading\n{TRACEBACK}"),
    "details": f"<details><summary>Code</summary>\n{fenced(CODE)}</details>\n<details>\n{TRACEBACK}</details>",
    "unfenced": f"Hello (again)\nOS: Linux\n\n{CODE}\nThat gives:\n\n{TRACEBACK}\nThanks",
    "indented": f"I run\n\n{textwrap.indent(CODE, '    ')}\nand get\n\n{textwrap.indent(TRACEBACK, '    ')}",
    "in a list": f"1. Run this:\n{textwrap.indent(fenced(CODE, 'py'), '   ')}2. See `{ERROR}` come up.",
    "quoted": textwrap.indent(fenced(CODE) + TRACEBACK, "> ", lambda line: True),
    "pre": f"<pre><code>{CODE.replace(chr(34), '&quot;')}</code></pre>\nI get {ERROR} when I run it.",
    "loose fences": f"Like so: ```python\n{CODE.rstrip()}```\n```{TRACEBACK.rstrip()}```",
    "several blocks": fenced("import demo\n") + "Then:\n" + fenced(CODE[13:]) + fenced(TRACEBACK)
    + "The fault is in\n" + fenced("if self.strict:\n    demo.check(path)\n", "python")
    + "My workaround:\n" + fenced("demo.load(path='a')\n") + fenced("a = 1\n", "toml"),
    "cut traceback": fenced(CODE) + fenced(f'demo/a.py", line 3, in <module>\n    import other\n{ERROR}\n'),
    "notebook": fenced(f"!pip install demo\n{CODE}", "python") + fenced(TRACEBACK),
    "own header": fenced(f'# /// script\n# [tool.firstbad]\n# secrets = ["TOKEN"]\n# ///\n{CODE}') + TRACEBACK,
    "hidden characters": fenced(CODE.replace("load it", "load\x1b[2K\u202e it")) + TRACEBACK,
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_the_code_and_the_error_are_found(form):
    report = read(f"With demo 1.5:\n\n{FORMS[form]}")
    assert (report.code, report.error.text) == (CODE, ERROR)
    assert (report.failed, report.packages, report.missing) == ({"demo": "1.5"}, {"demo": ""}, [])
    header = read_header(report.as_case(pinned=True), "case")
    assert header["dependencies"] == ["demo==1.5"]
    assert list(header["tool"]["firstbad"]) == ["expect"]
    assert report.error.matches(header["tool"]["firstbad"]["expect"])


@pytest.mark.parametrize("wrap", [fenced, str])
@pytest.mark.parametrize(("first", "more"), [(">>> ", "... "), ("In [1]: ", "   ...: ")])
def test_a_session_gives_what_was_typed_up_to_its_error(wrap, first, more):
    typed = ["np.__version__", "for n in (1, 2):\n    print(n)", "np.load(n)"]
    shown = ["'2.1.0'\n", "1\nlen(2)\n", TRACEBACK]
    text = "".join(
        f"{first}{code.replace(chr(10), chr(10) + more)}\n{out}"
        for code, out in zip(typed, shown, strict=True)
    )
    report = read(wrap(f"{text}{first}np.other()\n{TRACEBACK.replace('Type', 'Key')}"))
    assert report.code == "import numpy as np\n\n" + "\n".join(typed) + "\n"
    assert (report.error.text, report.failed) == (ERROR, {"numpy": "2.1.0"})


@pytest.mark.parametrize(
    "text",
    [
        "It works with demo 1.2, fails with 1.3.",
        "demo 1.3 fails, 1.2 works",
        "This gives an exception with 1.3. There is no exception with 1.2.",
        "Works on demo==1.2 and crashes on demo==1.3",
        "This was fine in v1.2 but not in v1.3",
        "After upgrading demo from 1.2 to 1.3 it no longer works.",
        "I'm on Demo 1.3. Downgrading to 1.2 fixes it.",
        "Since `demo` 1.3 this raises. There is no error with 1.1 or 1.2.",
        "demo 1.3 doesn't work. The error goes away with demo 1.2, and will be an error in numpy 3.0.",
        "Regression in demo 1.3 (works in 1.2)",
        "demo: 1.2 -> 1.3",
        "Happens in the latest version (`1.3`), not in `1.2`.",
        "It fails on 1.3 but not on 1.2",
        "demo 1.3. This is a regression, 1.2 was OK.",
        "I use demo 1.3. Pinning demo==1.2 avoids it.",
        "### Version\n\n1.3\n\n### Last working version\n\n1.2",
        "**Works:**\n```\ndemo==1.2\n```\n**Broken:**\n```\ndemo==1.3\n```",
        "It worked with:\n- demo 1.2\n\nIt fails with:\n- demo 1.3",
        "| package | version |\n|---|---|\n| demo | 1.3 |\n\nIt ran fine on 1.2.",
        "```\nName: demo\nVersion: 1.3\n```\nIt passes on demo 1.2 and on demo 1.4.",
        "It fails on 1.3 and works on 1.2. I now have:\n```\ndemo==1.2\n```",
        "Ubuntu 22.04, CUDA 11.8, GCC version: 9.4.0. demo 1.3 fails after 2.5 s with loss 0.7; 1.2 is fine.",
        "**Expected**\nNo errors\n**Environment**\n- `demo` version: 1.3\n\nIt is fine with demo 1.2",
        "It works until 1.2 and fails from version 1.3 on.",
        "It fails on all demo versions >= 1.3, and is fine with demo<=1.2. I have `numpy>=1.20`.",
        f"on DM 1.2\n{fenced('loaded' + chr(10))}on DM 1.3\n{fenced(TRACEBACK)}",
        "Marker.evaluate fails in 1.3 when I click on it or evaluate it, and worked in 1.2. demo is great.",
        "# 1.3 is broken\n\nIt was fine in 1.2.",
        "`pip install demo==1.3` fails for me. With demo<1.3, such as demo 1.2, it works.",
    ],
)
def test_the_versions_that_failed_and_worked_are_told_apart(text):
    report = read(f"{text}\n\n### Code\n\n{fenced(CODE)}")
    assert (report.failed, report.worked) == ({"demo": "1.3"}, {"demo": "1.2"})


def test_of_a_long_list_only_what_the_script_needs_is_installed():
    listed = "INSTALLED VERSIONS\n------\npython : 3.11.4.final.0\nOS-release : 5.15.0\n\n"
    listed += "pandas : 2.1.0\nnumpy : 1.26.0\npytz : 2023.3\nlxml.etree : None\n"
    code = "import pandas as pd, sklearn, os\ntry:\n    import mine\nexcept ImportError:\n    pass\n"
    report = read(f"{fenced(code)}It worked in pandas 1.5.x\n<details>\n\n{listed}</details>")
    assert report.failed == {"python": "3.11.4", "pandas": "2.1.0", "numpy": "1.26.0", "pytz": "2023.3"}
    assert report.worked == {"pandas": "1.5.*"}
    assert (list(report.packages), report.spare) == (["pandas", "scikit-learn"], ["numpy", "pytz"])
    assert report.missing == ["error"]
    assert report.can_run


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("", ["code", "error", "versions"]),
        ("Help\n\nretries=3\nLinux (x86)\nprint(it)\nwidget 1.2 fails", ["code", "error", "versions"]),
        (f"numpy 2.0\n{fenced(TRACEBACK)}{fenced('# Your code here', 'python')}", ["code"]),
        (fenced("pip install fails here\nnp.load()\n") + f"Python 3.11\n{TRACEBACK}", ["versions"]),
        (f"It fails in 1.3.\n\ndemo.py has\n{fenced(CODE)}{TRACEBACK}", ["packages"]),
        (f"It fails in 1.3.\n{fenced('import mine' + chr(10) + CODE)}{TRACEBACK}", ["packages"]),
        ("You can import demo, or import numpy 2.0", ["code", "error"]),
    ],
)
def test_what_is_missing_is_said_and_prose_is_not_installed(text, missing):
    report = read(text)
    assert report.missing == missing
    assert not report.can_run
    assert set(report.packages) <= {"numpy"}


def test_a_one_line_command_and_an_exception_of_any_name():
    report = read(
        "demo 1.3\n" + fenced('$ python -c "import demo; demo.load()"\ndemo.files.NoPath: give one\n')
    )
    assert (report.code, report.error.text) == ("import demo; demo.load()\n", "NoPath: give one")


def test_the_user_can_vouch_for_an_import():
    report = read(f"It fails in 1.3.\n{fenced(CODE)}{TRACEBACK}", "demo")
    assert (report.missing, report.failed, list(report.packages)) == ([], {"demo": "1.3"}, ["demo"])


def test_a_lone_import_is_only_guessed_to_be_the_package():
    report = read(f"It fails in 1.3.\n{fenced(CODE)}{TRACEBACK}")
    assert (report.missing, report.guessed, report.failed) == ([], "demo", {"demo": "1.3"})


@pytest.mark.parametrize(
    ("text", "failed", "worked"),
    [
        (
            "Using `numpy==2.0`, it passes on `demo==1.2`, but fails on `demo==1.3`",
            {"demo": "1.3", "numpy": "2.0"},
            {"demo": "1.2"},
        ),
        (
            "demo 0.4 on Python 3.12. It fails on 3.12 and works on 3.11.",
            {"demo": "0.4", "python": "3.12"},
            {"python": "3.11"},
        ),
        (fenced("In [1]: import demo as d\nIn [2]: d.__version__\nOut[2]: '1.3'\n"), {"demo": "1.3"}, {}),
        (
            "`some-lib` release 5.0 has it, under site-packages/demo.\n"
            + fenced(TRACEBACK.replace("demo.load", "some_lib.load")),
            {"some-lib": "5.0"},
            {},
        ),
        (fenced("demo==1.2\n") + fenced("demo==1.3\n"), {"demo": "1.3"}, {}),
        (f"It worked with demo 1.2.\n\nOn Ubuntu 22.04:\n{fenced(TRACEBACK)}", {}, {"demo": "1.2"}),
    ],
)
def test_each_version_goes_to_its_package_and_side(text, failed, worked):
    report = read(f"{text}\n\n### Code\n\n{fenced(CODE)}")
    assert (report.failed, report.worked, report.can_run) == (failed, worked, True)


def test_other_meanings_of_the_versions_are_kept():
    report = read("It fails in 1.3.\n" + fenced("import numpy, scipy\nscipy.load()\n"))
    assert [reading.failed for reading in report.readings()] == [{"numpy": "1.3"}, {"scipy": "1.3"}]
    report = read(f"demo 1.3, Python 3.8\n{fenced(CODE)}{TRACEBACK.replace('a.py', '/lib/python3.11/a.py')}")
    assert [reading.failed["python"] for reading in report.readings()] == ["3.8", "3.11"]


PYTEST_LOG = (
    "___ test_load ___\n\n    def test_load():\n        n = 1\n>       assert n == 2\nE       assert 1 == 2\n"
)


@pytest.mark.parametrize(
    ("code", "added", "launcher"),
    [
        ("def test_load():\n    assert demo.load() == 2\n", "\ntest_load()\n", None),
        ("def main():\n    demo.load()\n", "\nmain()\n", None),
        ("def test_load(tmp_path):\n    demo.load(tmp_path)\n", "", "pytest"),
        ("class TestDemo:\n    def test_load(self):\n        demo.load()\n", "", "pytest"),
    ],
)
def test_a_test_that_is_only_defined_is_run(code, added, launcher):
    report = read(f"With demo 1.3:\n{fenced(code)}{fenced(PYTEST_LOG)}")
    assert report.code == f"import demo\n\n{code}{added}"
    settings = read_header(report.as_case(pinned=True), "case")["tool"]["firstbad"]
    assert settings.get("launcher") == launcher
    assert launcher or settings["expect"] == "AssertionError"


@pytest.mark.parametrize(
    ("text", "expect"),
    [
        ('# "KeyError: no name" for demo 1.3', "KeyError: no name"),
        ("# KeyError: no name in lists\n\nI get `demo.errors.KeyError: no name` now.", "KeyError: no name"),
        ("# It breaks (KeyError: no name)", "KeyError: no name"),
        ("It now raises a `KeyError`.", "KeyError"),
        ('Traceback (most recent call last):\n  File "<stdin>", line 1, in <module>\nKeyError\n', "KeyError"),
    ],
)
def test_only_the_error_itself_is_expected(text, expect):
    report = read(f"With demo 1.3, run `from demo import load`.\n\n{text}")
    assert report.code == "from demo import load\n"
    assert read_header(report.as_case(pinned=True), "case")["tool"]["firstbad"]["expect"] == expect
