"""What real jobs leave in the store, and what of it is published."""

import csv
import gzip
import json
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.rigs import wheels
from tests.rigs.nights import GOOD, commit, matrix

MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(1)> [a](javascript:alert(1)) | ]]>"
LEAKY = f"""\
import os, sys
def work():
    told = " ".join(os.environ.get(name, "") for name in ("PLAIN_NAME", "HF_TOKEN", "SERVICE_TOKEN", "HF_HOME"))
    print(told, __file__, "\\x1b]0;title\\x07\\0", "only-in-the-log")
    sys.stdout.buffer.write(b"\\xff\\n")
    raise ValueError(f"{MARKUP} {{told}} http://bob:url-pa55word@127.0.0.1:9/x?sig=query-pa55word")
"""
UNSTORED = ("index-pa55word", "declared-pa55word", "hub-pa55word")
PRIVATE = (*UNSTORED, "set-pa55word", "url-pa55word", "query-pa55word", "carol", "unreleased")


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def is_inert(html):
    return "<script>alert" not in html and not any(
        tag == "img" or "onerror" in attributes or attributes.get("href", "").startswith("javascript")
        for tag, attributes in tags(html)
    )


def test_nothing_private_is_published_and_hostile_text_stays_text(firstbad, index, monkeypatch, tmp_path):
    home = tmp_path / "people" / "carol"
    firstbad.folder = home / "project"
    index.login = "robot:index-pa55word"
    index.add("lib", "1", GOOD)
    index.add("lib", "2", LEAKY)
    index.add("lib", "3", GOOD, requires=["absent"])
    index.add("lib", "4", GOOD)
    index.fail(r"lib-4.*whl$", 403)
    name, data = wheels.wheel("lib", "9", LEAKY)
    firstbad.write(name, "").write_bytes(data)
    case = f'[[case]]\nname = "=1+1 <img src=x>"\ncommand = "python repro.py"\nsummary = "{MARKUP}"'
    spec = matrix(firstbad, f'lib = [1, 2, 3, 4, "{name}"]\nenv.on.SERVICE_TOKEN = "set-pa55word"', case)
    matrix(firstbad, "", '[[case]]\nname = "unreleased"\ncommand = "true"', name="other.toml")
    stamp = commit(firstbad.folder)
    monkeypatch.chdir(firstbad.folder)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("FIRSTBAD_CACHE", str(home / "cache"))
    with monkeypatch.context() as only_while_running:
        only_while_running.setenv("PLAIN_NAME", "declared-pa55word")
        only_while_running.setenv("HF_TOKEN", "hub-pa55word")
        address = index.url.replace("//", f"//{index.login}@")
        done = firstbad.json("run", spec, f"--bisect-new --secret PLAIN_NAME --index {address}", code=1)
        firstbad("run other.toml")
    assert [one["outcome"] for one in done["cells"]] == ["pass", "fail", "uninstallable", "error", "fail"]
    assert done["findings"][0]["first_bad"] == "2"

    stored = [path for path in (firstbad.folder / ".firstbad").rglob("*") if path.is_file()]
    kept = b"".join(
        gzip.decompress(one.read_bytes()) if one.suffix == ".gz" else one.read_bytes() for one in stored
    )
    kept = kept.decode(errors="replace") + done.out + done.err
    assert [word for word in PRIVATE if word not in kept] == list(UNSTORED)

    formats = {
        kind: firstbad("report m.toml --format", kind).out
        for kind in ("markdown", "csv", "json", "junit", "badge")
    }
    firstbad("report m.toml --with-logs --out", tmp_path / "site")
    files = {path: path.read_text() for path in (tmp_path / "site").rglob("*") if path.is_file()}
    for where, text in (formats | files).items():
        assert [word for word in (*PRIVATE, "\x1b", "\0") if word in text] == [], where
    pages = [text for path, text in files.items() if path.suffix == ".html"]
    assert len(pages) >= 2 and all(
        map(is_inert, [*pages, MarkdownIt("gfm-like", {"linkify": False}).render(formats["markdown"])])
    )
    assert stamp in files[tmp_path / "site/index.html"] and stamp in formats["markdown"]
    assert "alert(1)" in ElementTree.fromstring(formats["junit"]).find(".//failure").get("message")
    assert [row["case"][:2] for row in csv.DictReader(formats["csv"].splitlines())] == ["'="] * 5
    assert json.loads(formats["json"])["matrices"][0]["spec"] == "~/project/m.toml"

    assert any("only-in-the-log" in text for path, text in files.items() if path.suffix == ".txt")
    firstbad("report m.toml --out", tmp_path / "site")
    assert not (tmp_path / "site/logs").exists()


@pytest.mark.slow
def test_the_command_that_a_published_cell_gives_runs_that_cell_again(firstbad, lib, browser):
    matrix(firstbad, 'lib = ["1.4", "1.5"]\nenv."two words" = {}', name="my matrix.toml")
    firstbad(["run", "my matrix.toml"], code=1)
    page = browser.new_page()
    page.goto((firstbad.folder / firstbad("report").out.strip()).as_uri())
    page.locator("td .fail, td.fail").first.click()
    command = page.locator("code", has_text="--rerun").inner_text()
    page.close()
    (probe,) = firstbad.json(shlex.split(command)[1:], code=1).fresh
    assert probe["cell"] == {"lib": "1.5", "env": "two words"}


def test_a_readme_is_updated_in_place_while_the_index_is_down(firstbad, index, lib):
    matrix(firstbad, "lib = 1.0", 'name = "compat"\ncases = "repro.py"')
    firstbad("run m.toml")
    index.fail("", 503)
    readme = firstbad.write("README.md", "Top\n<!-- firstbad:start -->\nold\n<!-- firstbad:end -->\nEnd\n")
    firstbad("report m.toml --update README.md")
    assert "### Compatibility: compat" in readme.read_text() and "old" not in readme.read_text()
    assert "Did you mean compat?" in firstbad("report compta", code=2).err
