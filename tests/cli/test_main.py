"""What the command line does whatever the command."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import pytest

from orchestrator.cli.program import firstbad as program
from tests.rigs.gpus import give

PAIR = "bisect repro.py -p lib --good 1.4 --bad 1.5 --no-fix"


def on_terminal(firstbad, command, typed=b""):
    ours, theirs = pty.openpty()
    process = firstbad.spawn(command, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    os.write(ours, typed)
    screen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    return process.wait(), screen.decode()


def test_help_and_version_load_no_heavy_library(firstbad):
    script = "import sys, orchestrator.cli.program; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"pandas", "pydantic", "rich", "requests", "docker", "distributed", "jinja2"}
    assert firstbad("--version").out == f"firstbad {metadata.version('firstbad')}\n"


@pytest.mark.slow
def test_progress_is_live_on_a_terminal_and_no_color_is_obeyed(firstbad, lib, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    code, screen = on_terminal(firstbad, PAIR.replace("1.4", "1.3"))
    assert code == 0 and "\x1b[2K" in screen and "left" in screen and "\x1b[32m" in screen
    monkeypatch.setenv("NO_COLOR", "1")
    assert not re.search(r"\x1b\[(\d;)?3\dm", on_terminal(firstbad, PAIR)[1])


def test_progress_and_the_answer_fit_a_narrow_terminal(firstbad, index, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "72")
    index.add("lib", "1.4")
    index.add("lib", "1.5", f"raise ValueError('{'a long message ' * 9}at its end')")
    script = firstbad.write(f"{'long_name_' * 8}.py", "import lib")
    code, screen = on_terminal(firstbad, PAIR.replace("repro.py", script.name))
    lines = re.split("[\r\n]+", re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen))
    assert code == 0 and max(map(len, lines)) <= 72, max(lines, key=len)
    assert any(line.endswith("…") for line in lines) and any(line.endswith("its end") for line in lines)


def test_help_puts_the_common_options_first_and_loses_none(firstbad):
    shown = firstbad("bisect --help").out
    assert re.findall(r"^  (?:-\w, )?(--[\w-]+)", shown, re.MULTILINE)[:3] == ["--package", "--good", "--bad"]
    assert "\nWhat to run:\n" in shown
    overview = firstbad("--help").out
    assert "\nFind what broke:\n  bisect " in overview and "...\n" not in overview.partition("\n")[2]
    for name, command in program.commands.items():
        shown = firstbad(name, "--help").out
        flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
        assert f"\n  {name} " in overview and all(flag in shown for flag in flags)


@pytest.mark.slow
def test_a_terminal_is_asked_before_a_gigabyte_is_downloaded(firstbad, index):
    index.add("lib", "1.4", size=2 * 10**9)
    index.add("lib", "1.5", "raise ValueError", size=2 * 10**9)
    firstbad.write("repro.py", "import lib")
    code, screen = on_terminal(firstbad, PAIR, b"n\n")
    assert (code, index.downloads) == (130, []) and "Go on?" in screen
    assert on_terminal(firstbad, PAIR, b"\n")[0] == 0


def test_an_error_is_one_json_object_too(firstbad, index):
    done = firstbad.json("bisect --case nothing", code=2)
    assert (done["schema"], done["probes"]) == (1, []) and "nothing" in done["error"]
    assert "--nonsense" in firstbad.json("bisect --nonsense", code=2)["error"]


def test_the_shell_completes_commands_and_cases(firstbad, monkeypatch):
    monkeypatch.setenv("_FIRSTBAD_COMPLETE", "bash_complete")
    for words, position, offered in [
        ("firstbad bis", 1, "bisect"),
        ("firstbad bisect --case fx", 3, "fx_erase_node"),
    ]:
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(position))
        assert firstbad().out == f"plain,{offered}\n"


def test_every_shipped_case_says_what_it_shows_and_links_its_report(firstbad):
    cases = firstbad.json("cases")["cases"]
    assert {"vmap_mask", "fx_erase_node", "apex_layer_norm"} < {case["name"] for case in cases}
    assert all(case["summary"] and case["source"].startswith("https://") for case in cases)


def test_doctor_says_what_each_gap_rules_out(firstbad, index, tmp_path, monkeypatch):
    give(monkeypatch, tmp_path, 2, driver="535.54.03")
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "1GB")
    checks = {check["subject"]: check for check in firstbad.json("doctor")["checks"]}
    assert checks["GPUs"]["found"].startswith("2 × NVIDIA A100") and not checks["index"]["rules_out"]
    assert "CUDA 13" in checks["driver"]["rules_out"]
    assert all(checks[subject]["rules_out"] for subject in ("compiler", "disk", "PyTorch index", "Docker"))
