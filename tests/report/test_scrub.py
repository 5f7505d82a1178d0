import json
from dataclasses import replace

import pytest

from orchestrator.model.finding import Mark, Removal, Step
from orchestrator.model.lock import Distribution
from orchestrator.model.normalise import normalise
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame, Signature, of_tests
from orchestrator.report.formats.render import FORMATS, render
from orchestrator.report.scrub import Scrubber
from orchestrator.report.site.pages import write_site
from tests.report.stores import entry, finding, lock, night, run, signature
from tests.rigs.leaks import every_byte


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@index.test/simple/.", "at https://index.test/simple/."),
        ("at https://me:a/b@index.test/simple/", "at https://index.test/simple/"),
        ("'https://index.test/x?sig=abc&y=1'", "'https://index.test/x?***'"),
        ("from (https://index.test/a/lib-1-py3-none-any.whl#sha256=0)", "from (…/lib-1-py3-none-any.whl)"),
        ("HF_TOKEN=abc next", "HF_TOKEN=*** next"),
        ("x=AWS_SECRET_ACCESS_KEY='a b' y", "x=AWS_SECRET_ACCESS_KEY='***' y"),
        ("{'WANDB_API_KEY': 'abc', 'n': 1}", "{'WANDB_API_KEY': '***', 'n': 1}"),
        ("login --password abc --fast", "login --password *** --fast"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer ***"),
        ("PASSWORD=Xy7(ab DB_PASSWORD=$ecr3t", "PASSWORD=*** DB_PASSWORD=***"),
        ("with hf_" + "a1" * 17, "with ***"),
        ("-----BEGIN RSA " + "PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nok", "***\nok"),
        ('File "/home/ann/x.py"', 'File "~/x.py"'),
        ("-I/nfs/home/ann -L/root/a.so a:/Users/bo", "-I~ -L~/a.so a:~"),
        (r"C:\Users\ann\x and file:///home/ann/x.py", r"~\x and file://~/x.py"),
        ("sh -c 'TOKEN=abc' `--password abc`", "sh -c 'TOKEN=***' `--password ***`"),
        ('File "/big/My Cache/envs/1/lib/python3.11/site-packages/a/b.py"', 'File "…/site-packages/a/b.py"'),
        ("../../My Cache/envs/1/lib/python3.11/site-packages/a.py:3: in f", "…/site-packages/a.py:3: in f"),
        (
            "at /fast/t/firstbad-probe-x1/work/a.py, /opt/py/lib/python3.9/os.py",
            "at …/work/a.py, …/lib/python3.9/os.py",
        ),
        (
            "in <tmp>/My Cache/envs/<hash>-0/venv/a.py or /b/My Cache/resolver/sdists-v9/a.py",
            "in …/a.py or …/a.py",
        ),
        ("open('/data/Client A/rows.csv') 2>/srv/logs/a.log", "open('…/rows.csv') 2>…/a.log"),
        ("'a\\n/data/x/rows.csv' gpu1:/pool/ann/m.toml.", "'a\\n…/rows.csv' gpu1:…/m.toml."),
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
        "/usr/lib/root/x /rootfs /dev/null /usr/local/cuda/bin/nvcc a/b/c (a+b)/c/d </p> <tmp>/out",
        "GET /users/1 and /api/items/3 and /v1/models",
        'KEY=os.environ["KEY"], password=read(), HF_TOKEN=$HF_TOKEN',
        "SyntaxError: unexpected token: ')'",
    ],
)
def test_ordinary_errors_are_left_as_they_are(text, monkeypatch):
    monkeypatch.setenv("USE_AUTH", "false")
    monkeypatch.setenv("MAX_TOKENS", "4096")
    assert Scrubber([]).text(text) == text


def test_folders_of_another_machine_are_hidden_and_stay_apart(store, tmp_path):
    def failed(value, folder):
        printed = f"FileNotFoundError: [Errno 2] No such file or directory: '{folder}'"
        frames = (Frame(f"{folder}/lib/python3.12/os.py", 1, "open"), Frame(f"{folder}/tool.py", 2, "f"))
        error = Signature("exception", normalise(printed), printed, frames)
        return entry(store, {"lib": value}, "x", log=f"cd {folder} && ls {folder}/*", signature=error)

    folders = "/pool/leak-a", "/pool/leak-b", "/scratch/leak-c", "/home/leak-d", "/home/leak/x/leak-e"
    run(store, [failed(*pair) for pair in zip("12345", folders, strict=True)], spec="/pool/leak/m.toml")
    site = write_site(store, tmp_path / "site", with_logs=True).parent
    published = every_byte(site) + "".join(render(store, format) for format in FORMATS)
    assert "leak" not in published and "/pool" not in published
    assert len({cell["mark"] for cell in json.loads(render(store, "json"))["matrices"][0]["cells"]}) == 5


def test_nothing_private_reaches_any_published_file(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "leak-from-here")
    monkeypatch.setenv("INNOCENT", "leak-declared")
    monkeypatch.setenv("UV_INDEX_URL", "https://me:leak-in-address@index.test")
    monkeypatch.setenv("HOME", "/scratch/leak-user")
    text = (
        "boom leak-from-here leak-declared leak-in-address leak-launched /scratch/leak-user/a.py /home/leak/b.py "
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
    assert published[f"{probed.probe.id}.txt"].startswith("the log: boom *** *** *** *** ~/a.py ~/b.py")
    assert "firstbad run ~/m.toml" in published["index.html"]


def test_quoted_numbers_and_a_removed_names_code_are_scrubbed(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "7.31.5926")
    printed = "OSError: 7.31.5926 is refused by 2.0.1 in /home/carol/keys/a.pem"
    suite = of_tests({"test_a": Signature("exception", normalise(printed), printed)})
    removal = Removal("lib.old", "lib 1", "", "lib.py", '-KEY = "7.31.5926"', "Use /home/carol/new.py")
    suite, removal = Scrubber([]).value((suite, removal))
    assert "is refused by 2.0.1" in suite.quote
    assert not any(word in f"{suite.quote} {removal}" for word in ("5926", "carol"))
