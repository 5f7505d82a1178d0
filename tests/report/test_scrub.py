from dataclasses import replace

import pytest

from orchestrator.model.finding import Mark, Step
from orchestrator.model.lock import Distribution
from orchestrator.model.recipe import Launch
from orchestrator.report.formats import FORMATS, render
from orchestrator.report.scrub import Scrubber
from orchestrator.report.site import write_site
from tests.report.stores import entry, finding, lock, night, run, signature


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@index.test/simple/.", "at https://index.test/simple/."),
        ("at https://me:a/b@index.test/simple/", "at https://index.test/simple/"),
        ("'https://index.test/x?sig=abc&y=1'", "'https://index.test/x?***'"),
        ("from (https://index.test/a/lib-1-py3-none-any.whl#sha256=0)", "from (…/lib-1-py3-none-any.whl)"),
        ("HF_TOKEN=abc next", "HF_TOKEN=*** next"),
        ("x=AWS_SECRET_ACCESS_KEY='a b' y", "x=AWS_SECRET_ACCESS_KEY=*** y"),
        ("{'WANDB_API_KEY': 'abc', 'n': 1}", "{'WANDB_API_KEY': ***, 'n': 1}"),
        ("login --password abc --fast", "login --password *** --fast"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer ***"),
        ("with hf_" + "a1" * 17, "with ***"),
        ("-----BEGIN RSA " + "PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nok", "***\nok"),
        ('File "/home/ann/x.py"', 'File "~/x.py"'),
        ("-I/nfs/home/ann/inc -L/root/lib a:/Users/bo", "-I~/inc -L~/lib a:~"),
        (r"C:\Users\ann\x and file:///home/ann/x", r"~\x and file://~/x"),
        ("\x1b[1mDB_PASSWORD\x1b[0m=abc", "DB_PASSWORD=***"),
    ],
)
def test_private_text_is_taken_out(text, expected):
    assert Scrubber([]).text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'pad_token'; eos_token='</s>', key=len, token=None, max_new_tokens=20",
        "TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 PASS: test_one",
        "see https://forge.test/users/ann/issues/1 and http://127.0.0.1:80/a@b",
        "/usr/lib/root/x /rootfs/y",
        "SyntaxError: unexpected token: ')'",
    ],
)
def test_ordinary_errors_are_left_as_they_are(text, monkeypatch):
    monkeypatch.setenv("USE_AUTH", "false")
    monkeypatch.setenv("MAX_TOKENS", "4096")
    assert Scrubber([]).text(text) == text


def test_nothing_private_reaches_any_published_file(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "leak-from-here")
    monkeypatch.setenv("INNOCENT", "leak-declared")
    monkeypatch.setenv("UV_INDEX_URL", "https://me:leak-in-address@index.test")
    monkeypatch.setenv("HOME", "/scratch/leak-user")
    text = (
        "boom leak-from-here leak-declared leak-in-address leak-launched /scratch/leak-user/a /home/leak/b "
        "https://me:leak@index.test git+https://leak.test/org/tool@main https://leak.test/x-1.whl"
    )
    cell = {"lib": "1", "tool": "git+https://me:leak@leak.test/org/tool@main"}
    tool = Distribution("tool", "1.0", "git", "git+https://leak.test/org/tool.git@0a1b", "0a1b")
    probed = entry(
        store,
        cell,
        text,
        log=f"the log: {text}",
        lock=replace(lock(cell), distributions=(tool,)),
        launch=Launch("demo", "s", variables={"DB_PASSWORD": "leak-launched"}, secrets=("INNOCENT",)),
        warnings=(text,),
    )
    found = finding(
        axis="lib",
        first_bad="1",
        signature=signature(text),
        notes=(text,),
        held={"OTHER_TOKEN": "leak-held"},
        steps=(Step("1", probed.probe.id, Mark.BAD, "ends"),),
    )
    night(store, 1, {"1": f"earlier {text}"})
    run(store, [probed], findings=(found,), spec="/home/leak/m.toml")

    site = write_site(store, tmp_path / "site", with_logs=True).parent
    published = {path.name: path.read_text("utf-8-sig") for path in site.rglob("*.*")}
    published |= {format: render(store, format) for format in FORMATS}
    assert [name for name, content in published.items() if "leak" in content or "files.test" in content] == []
    assert published[f"{probed.probe.id}.txt"].startswith("the log: boom *** *** *** *** ~/a ~/b")
    assert "firstbad run ~/m.toml" in published["index.html"]
