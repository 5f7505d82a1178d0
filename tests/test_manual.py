"""The manual's commands are real. Those shown with output are run; the others are parsed."""

import re
import shlex
from pathlib import Path

import pytest

from orchestrator.cli.program import firstbad as program
from tests.rigs import guide

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}


def blocks(kind):
    return [
        pytest.param(block, id=f"{name}-{number}")
        for name, text in sorted(PAGES.items())
        for number, block in enumerate(
            re.findall(rf"^````?{kind}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        )
    ]


@pytest.mark.parametrize("block", blocks("(?:sh|console)"))
def test_commands_and_flags_exist(block):
    if block.startswith("$ "):  # The other lines are output.
        block = "\n".join(re.findall(r"^\$ (.*)", block.replace("\\\n", ""), re.MULTILINE))
    for line in re.findall(r"(?:^| |bin/)firstbad ([a-z].*)", re.sub(r"\s#.*|\\\n", "", block), re.MULTILINE):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        words = words[: next((n for n, word in enumerate(words) if word[:1] in "|&>;)"), None)]
        command = program
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        command.make_context("firstbad", words)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_every_setting_is_documented():
    source = "".join(file.read_text() for file in ROOT.glob("orchestrator/**/*.py"))
    read = set(re.findall(r"""environ(?:\.get\(|\[)"(FIRSTBAD_\w+)""", source))
    assert "FIRSTBAD_CACHE" in read
    assert read <= set(re.findall(r"FIRSTBAD_\w+", "".join(PAGES.values())))


@pytest.mark.real
@pytest.mark.parametrize(
    "page", [name for name, text in PAGES.items() if "\n$ " in text and "slurm" not in name]
)
def test_examples_print_what_they_show(firstbad, page):
    guide.check(PAGES[page])


@pytest.mark.rigs
def test_the_slurm_guide_prints_what_it_shows(slurm, firstbad, lib, tmp_path):
    def for_our_cluster(name, text):
        if name != "hosts.toml":
            return text
        keys = text.partition('queue = "gpu"\n')[2]
        return slurm.table(keys.replace("/scratch/$USER", str(tmp_path)))

    guide.check(PAGES["docs/guides/slurm.md"], adapt=for_our_cluster)
