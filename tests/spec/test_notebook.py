import json
import subprocess
import sys

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec.case import read_case
from orchestrator.spec.files import case_files
from orchestrator.spec.freezes.reading import read_freeze
from orchestrator.spec.notebook import read_notebook


@pytest.fixture
def saved(tmp_path):
    def save(*cells, **metadata):
        cells = [{"source": cell.splitlines(True)} if isinstance(cell, str) else cell for cell in cells]
        document = {"cells": [{"cell_type": "code"} | cell for cell in cells], "metadata": metadata}
        (tmp_path / "my report.ipynb").write_text(json.dumps(document, indent=1))
        return tmp_path / "my report.ipynb"

    return save


def run(path):
    command = [sys.executable, "-uc", read_notebook(path).script]
    return subprocess.run(command, cwd=path.parent, capture_output=True, text=True)


def test_cells_and_magics_do_what_they_do_in_jupyter(saved):
    done = run(
        saved(
            {"cell_type": "markdown", "source": "Not code"},
            "%matplotlib inline\n%load_ext autoreload\nlen?\nif True:\n    !pip install absent\n%time n = 7",
            "from __future__ import annotations\ntext = '''\n!kept\n'''\nrest = (n\n%4)\n'é', text, rest  # shown",
            "%%capture\nn;",
            "!mkdir sub && exit 3\n%cd sub\n%env WORD=w{n}",
            "%%writefile part.py\nmade = 'made'",
            "%run part.py\nlines = !echo $WORD {made} \\\n  $n\nlines",
            "%%bash\nsudo apt-get install absent\necho from bash",
            "import asyncio\nslept = await asyncio.sleep(0, 'slept')",
            {"source": "raise SystemExit(1)", "metadata": {"tags": ["skip-execution"]}},
            {"source": "raise KeyError(slept)", "metadata": {"tags": ["raises-exception"]}},
            "%%html\n<b>",
            "!python -c 'raise SystemExit(4)'\nprint('not reached')",
        )
    )
    shown = ["'é'", r"'\n!kept\n'", "3", "['w7 made 7']", "from bash", "KeyError('slept')"]
    assert (done.stdout.splitlines(), done.returncode) == (shown, 1), done.stderr
    assert "CalledProcessError" in done.stderr


def test_install_lines_and_a_header_give_the_requirements(saved, tmp_path):
    (tmp_path / "r.txt").write_text("listed<2\n")
    case = read_case(
        saved(
            "# /// script\n# dependencies = ['b==3']\n# [tool.firstbad]\n# expect = 'boom'\n# ///",
            "!pip install -qU a==1 'b[x]>=2' --index-url https://example.org/simple 2>&1 | tail -1",
            "%pip install -qr r.txt\n!pip uninstall -y c && {sys.executable} -m pip install a==2  # again",
        )
    )
    assert set(case.requirements) == {"a==2", "b[x]", "b==3", "listed<2"}
    assert (case.expect, case.index_options) == (
        "boom",
        (("--index-url https://example.org/simple", tmp_path),),
    )


def test_a_probe_gets_the_script_and_the_files_that_it_uses(saved, tmp_path):
    (tmp_path / "local").mkdir()
    for name in ("local/__init__.py", "local/broken.ipynb", "data.csv", "train.py", "unused.py"):
        (tmp_path / name).touch()
    copy = case_files(read_case(saved("%time import local\nopen('data.csv')\n!python train.py")), ())
    used = {"my report.ipynb.py", "local/__init__.py", "local/broken.ipynb", "data.csv", "train.py"}
    assert set(copy.contents) == used


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%cython\ncdef int a", "cell 2: %%cython needs IPython"),
        ("%sql select 1", "cell 2: %sql needs IPython"),
        ("!pip install demo=={version}", "only known as it runs"),
        ("%cd repo\n!pip install -e .", "only known as it runs"),
        ({"source": 3}, "not a whole notebook"),
        ("", "has no code to run"),
    ],
)
def test_what_cannot_be_run_is_refused(saved, cell, message):
    with pytest.raises(BadInput, match=message):
        read_case(saved("", cell))


def test_a_notebook_in_another_language_or_under_another_name_is_refused(saved, tmp_path):
    with pytest.raises(BadInput, match="a name that ends in .ipynb"):
        read_case(saved("1").rename(tmp_path / "attached.txt"))
    with pytest.raises(BadInput, match="a notebook in R"):
        read_case(saved("x <- 1", kernelspec={"language": "R"}))


def test_as_a_side_it_has_what_it_installed_and_printed(saved):
    cells = [
        {
            "source": "!pip install demo a==1.0",
            "outputs": [{"text": ["Successfully installed ", "demo-1.2\n"]}],
        },
        {"source": "x==2.0", "outputs": [{"text": "accuracy   0.93\n"}, {"data": {}}]},
    ]
    freeze = read_freeze(saved(*cells, language_info={"version": "3.10.12"}))
    assert (freeze.pins, freeze.loose, freeze.python) == ({"a": "1.0", "demo": "1.2"}, (), "3.10.12")
