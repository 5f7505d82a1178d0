"""What real jobs leave in the store, and what of it is published."""

import base64
import csv
import json
import shlex
import sys
from html.parser import HTMLParser
from urllib.parse import quote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.report.formats.render import FORMATS
from tests.rigs import wheels
from tests.rigs.leaks import every_byte, parts_in
from tests.rigs.nights import GOOD, commit, matrix

MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(1)> [a](javascript:alert(1)) | ]]>"
LEAKY = f"""\
import os, sys
def work():
    told = " ".join(os.environ.get(name, "") for name in ("PLAIN_NAME", "HF_TOKEN", "SERVICE_TOKEN", "HF_HOME"))
    print(told, __file__, "\\x1b]0;title\\x07\\0", "only-in-the-log")
    sys.stdout.buffer.write(b"\\xff\\n")
    raise ValueError(f"{MARKUP} {{told}} http://bob:url-Jt9pw@127.0.0.1:9/x?sig=query-Bz5pw")
"""
UNSTORED = ("index-Kd8pw", "declared-Rq2pw", "hub-Vx7pw")
PRIVATE = (*UNSTORED, "set-Mw4pw", "url-Jt9pw", "query-Bz5pw", "carol", "unreleased")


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


@pytest.mark.slow
def test_nothing_private_is_published_and_hostile_text_stays_text(firstbad, index, monkeypatch, tmp_path):
    home = tmp_path / "people" / "carol"
    firstbad.folder = home / "project"
    index.login = "robot:index-Kd8pw"
    index.add("lib", "1", GOOD)
    index.add("lib", "2", LEAKY)
    index.add("lib", "3", GOOD, requires=["absent"])
    index.add("lib", "4", GOOD)
    index.fail(r"lib-4.*whl$", 403)
    name, data = wheels.wheel("lib", "9", LEAKY)
    firstbad.write(name, "").write_bytes(data)
    case = f'[[case]]\nname = "=1+1 <img src=x>"\ncommand = "python repro.py"\nsummary = "{MARKUP}"'
    spec = matrix(firstbad, f'lib = [1, 2, 3, 4, "{name}"]\nenv.on.SERVICE_TOKEN = "set-Mw4pw"', case)
    matrix(firstbad, "", '[[case]]\nname = "unreleased"\ncommand = "true"', name="other.toml")
    stamp = commit(firstbad.folder)
    monkeypatch.chdir(firstbad.folder)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("FIRSTBAD_CACHE", str(home / "cache"))
    with monkeypatch.context() as only_while_running:
        only_while_running.setenv("PLAIN_NAME", "declared-Rq2pw")
        only_while_running.setenv("HF_TOKEN", "hub-Vx7pw")
        address = index.url.replace("//", f"//{index.login}@")
        done = firstbad.json("run", spec, f"--bisect-new --secret PLAIN_NAME --index {address}", code=1)
        firstbad("run other.toml")
    assert [one["outcome"] for one in done["cells"]] == ["pass", "fail", "uninstallable", "error", "fail"]
    assert done["findings"][0]["first_bad"] == "2"

    kept = every_byte(firstbad.folder / ".firstbad") + done.out + done.err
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
    assert json.loads(formats["json"])["matrices"][0]["spec"] == "…/m.toml"

    assert any("only-in-the-log" in text for path, text in files.items() if path.suffix == ".txt")
    firstbad("report m.toml --out", tmp_path / "site")
    assert not (tmp_path / "site/logs").exists()


SPILLING = """\
import base64, os, urllib.parse, pytest, lib
KEY=os.environ["ONE"]
@pytest.mark.parametrize("key", [KEY, os.environ["TWO"]])
def test_login(key):
    print(base64.b64encode(f"me:{key}".encode()), urllib.parse.quote(key), key.encode().hex(), os.getcwd())
    assert {"key": f"Bearer {key}"} == ({"key": key[:12]} if lib.BROKEN else {"key": f"Bearer {key}"})
"""


@pytest.mark.slow
def test_no_byte_of_the_store_the_cache_or_a_report_holds_a_secret(
    firstbad, index, private, monkeypatch, tmp_path
):
    keys = {"ONE": "Zq8Lw3Rt7Yp1Xn5Vb9Mk2Jh6Gf4Ds0Ac8Ue3Io7P", "TWO": "pa\\ss'Wq93kdTv71\"Lm2x"}
    index.login, index.token, login = "robot:Hd72kLq90xPw", "Tn4Bv8Qs1Ge6", "me:Cy5Fu3Na7Rk0"
    index.add_installed("pytest")
    index.add("lib", "1", "BROKEN = False")
    index.add("lib", "2", "BROKEN = True")
    index.add("lib", "3", source=True, before_build="import os; print(os.environ); raise OSError(os.environ)")
    private.add("lib", "4", "BROKEN = True")
    file = f"{private.url}/lib/lib-4-py3-none-any.whl".replace("//", f"//{login}@")
    firstbad.write("test_a.py", SPILLING)
    case = f'[[case]]\nname = "a"\ncommand = "pytest -l"\nwith = ["pytest"]\nenv.URL = "db://{keys["ONE"]}"'
    matrix(firstbad, f'lib = [1, 2, 3, "{file}"]', case)
    monkeypatch.setenv("FIRSTBAD_CACHE", str(tmp_path / "far away" / "cache"))
    with monkeypatch.context() as only_while_running:
        for name, key in keys.items():
            only_while_running.setenv(name, key)
        only_while_running.setenv("UV_DEFAULT_INDEX", index.url.replace("//", f"//{index.login}@"))
        done = firstbad.json("run m.toml --bisect-new --secret ONE --secret TWO", code=1)
        failing = done["cells"][1]["probe"]
        firstbad("shell", failing, "--", ["sh", "-c", 'test "$URL" = "db://$ONE"'])
        said = [done, firstbad("show", failing), firstbad("show --markdown", done["findings"][0]["id"])]
    assert [cell["outcome"] for cell in done["cells"]] == ["pass", "fail", "uninstallable", "fail"]
    assert done["findings"][0]["first_bad"] == "2"
    assert SPILLING in said[2].out and """URL='db://'"$ONE"'' pytest -l""" in said[2].out

    monkeypatch.setenv("FIRSTBAD_CACHE", str(tmp_path / "another cache"))
    firstbad("report --with-logs --out site")
    published = every_byte(firstbad.folder / "site") + said[2].out
    published += "".join(firstbad("report --format", kind).out for kind in FORMATS)
    # A Python in /usr gives nothing away.
    private = {str(tmp_path), "far away", "away/", sys.base_prefix + "/"} - {"/usr/"}
    assert [word for word in private if word in published] == []

    everything = published + every_byte(firstbad.folder / ".firstbad", tmp_path / "far away/cache/resolver")
    everything += "".join(done.out + done.err for done in said)
    spellings = [index.token, *(pair.partition(":")[2] for pair in (index.login, login))]
    for key in keys.values():
        spellings += [key, quote(key), base64.b64encode(f"me:{key}".encode()).decode()]
    assert [part for spelling in spellings for part in parts_in(everything, spelling)] == []
    assert [part for key in keys.values() for part in parts_in(everything, key.encode().hex(), 16)] == []


@pytest.mark.slow
def test_a_secret_that_the_shell_put_into_the_command_is_neither_stored_nor_printed(
    firstbad, lib, monkeypatch
):
    monkeypatch.setenv("KEY", key := "Gk3Wd9Sx2Lp7Bn5Z")
    firstbad.write("repro.py", "import lib, os, sys\nassert sys.argv[1] == os.environ['KEY']\nlib.work()")
    search = "bisect -p lib --good 1.4 --bad 1.5 --secret KEY"
    said = [firstbad(search, form, "-- python repro.py", key) for form in ("--json", "", "--markdown")]
    said.append(firstbad(search, "--", [f"run '{key}"], code=2))
    said.append(firstbad("show --markdown", said[0]["id"]))
    assert said[0]["first_bad"] == "1.5" and """python repro.py ''"$KEY"''""" in said[-1].out
    assert parts_in(every_byte(firstbad.folder / ".firstbad") + repr(said), key) == []


@pytest.mark.slow
def test_a_secret_that_is_a_word_is_not_stored_with_the_command(firstbad, lib, monkeypatch):
    monkeypatch.setenv("KEY", "swordfish")
    search = "bisect -p lib --good 1.4 --bad 1.5 --no-fix --secret KEY --env LOGIN=ann:swordfish"
    found = firstbad.json(search, "-- python repro.py --password swordfish")
    assert found["first_bad"] == "1.5" and "swordfish" not in every_byte(firstbad.folder / ".firstbad")
    assert "$KEY" in firstbad("show --markdown", found["id"]).out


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
