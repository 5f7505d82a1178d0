"""Code that is shown for pasting stays valid, and loses only what is private."""

import ast
import json
import shlex
import subprocess
import tomllib
from datetime import UTC, datetime
from random import Random

import pytest

from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Launch
from orchestrator.report.scrub import Scrubber
from orchestrator.report.text.bug_report import bug_report
from orchestrator.report.text.reproduction import ReproducerFiles
from tests.rigs.leaks import made_up, parts_in

NAMES = ("KEY", "API_KEY", "HF_TOKEN", "password", "token", "db_password", "DECLARED")
GUESSED = "Hd72kLq90xPw"
HARMLESS = {
    "python": (
        'NAME=os.environ["NAME"]',
        "NAME = os.getenv('NAME', '')",
        "NAME: str = read(path)",
        "NAME = None if x else other.NAME",
        "call(NAME=NAME, other=1)",
        "x = {'NAME': NAME, 'n': 1}",
        "def f(NAME: str, b: int = 2): return NAME",
        'x = f"https://{user}:{NAME}@host/{path}?token={NAME}&page=2"',
        'x = "NAME=" + NAME + "&next=" + "page"',
        'x = "NAME=%s" % NAME',
        'x = {"Authorization": f"Bearer {NAME}"}',
        'x = {"Authorization": "Bearer " + NAME}',
        'x = input("NAME: ")',
        'raise ValueError("bad NAME: too short")',
        'parser.add_argument("--password", "-p", help="use --password to log in")',
        'fields = ("password", "username")',
        'KEY = "input_ids"; PAD_TOKEN = "<pad>"; token = "hello"; API_KEY = "OPENAI_API_KEY"',
        'client.get("/users/1"); open("/tmp/out/a.txt"); fetch("https://a.test/data.zip?raw=true")',
        "NAME = 12345  # NAME: see the docs",
        "if NAME == other: pass",
        'call(NAME=given,user="bob"); x = "NAME="+given+"&next"',
    ),
    "sh": (
        "NAME=$OTHER run",
        'export NAME="${NAME:-}"',
        'NAME="$(cat file)"',
        'run --password "$NAME" | tee /dev/null',
        'curl -H "Authorization: Bearer $NAME" "https://me:$NAME@a.test/?page=2"',
    ),
    "toml": ('keywords = ["password", "token"]', 'KEY = "name"', "[tool.NAME]", 'x = { NAME = "${NAME}" }'),
}
PRIVATE = {
    "python": (
        'NAME = "GUESSED"',
        "NAME: str = 'GUESSED'  # old: NAME=GUESSED",
        'call(NAME=b"GUESSED", other=1)',
        'os.environ["NAME"] = """GUESSED"""',
        'x = os.getenv("API_KEY", "GUESSED")',
        "x = {'NAME': 'GUESSED', 'n': 1}",
        """x = '{"NAME": "GUESSED"}'""",
        'x = f"https://{user}:GUESSED@host/{path}?token=GUESSED"',
        'x = "host=a NAME=GUESSED"',
        'run(["login", "--password", "GUESSED"])',
        'x = {"Authorization": "Bearer GUESSED"}',
        'x = open(b"/home/GUESSED/data/rows.csv")',
        'call(password=given,api_key="GUESSED")',
        'NAME = (\n    "GUESSED"\n)',
        "x = [REPR, 1]",
        "x = (JSON\n  'more')",
        "x = BYTES",
    ),
    "sh": (
        "NAME=GUESSED run",
        "(export NAME='GUESSED'; run)",
        "x=$(run --password GUESSED)",
        'curl -H "Authorization: Bearer GUESSED" https://me:GUESSED@a.test/',
        "sh -c 'NAME=GUESSED run' && echo",
        "NAME=GUESSED;run",
        "run SHELL",
    ),
    "toml": (
        'NAME = "GUESSED"',
        "x = { NAME = 'GUESSED', n = 1 }",
        'x = ["NAME=GUESSED"]',
        "x = JSON # JSON",
    ),
}


def probe_with(**launch):
    launch = Launch("case", "", secrets=("DECLARED",), **launch)
    return Probe(
        "id", "case", {}, Outcome.FAIL, datetime.now(UTC), lock=Lock("3.11.7", "", ()), launch=launch
    )


def source(random, language, lines, secret):
    spellings = {"GUESSED": GUESSED, "REPR": repr(secret), "BYTES": repr(secret.encode())}
    spellings |= {"JSON": json.dumps(secret), "SHELL": shlex.quote(secret)}
    text = ""
    for number, line in enumerate(random.choices(lines, k=8)):
        line = line.replace("NAME", random.choice(NAMES))
        for word, spelling in spellings.items():
            line = line.replace(word, spelling)
        text += (
            f"[table{number}]\n{line}\n".replace("[tool.", f"[tool{number}.")
            if language == "toml"
            else f"{line}\n"
        )
    return text


def shape(text, language):
    """Return what a file says apart from its strings. It must be valid."""
    if language == "python":
        return [type(node) for node in ast.walk(ast.parse(text))]
    if language == "toml":
        return {name: list(table) for name, table in tomllib.loads(text).items()}
    subprocess.run(["sh", "-n"], input=text.encode(), check=True)
    return len(shlex.split(text))


@pytest.mark.parametrize("language", HARMLESS)
def test_hidden_code_keeps_its_shape_and_harmless_code_is_unchanged(language, monkeypatch):
    for seed in range(60):
        random = Random(seed)
        monkeypatch.setenv("DECLARED", secret := made_up(random))
        scrubber = Scrubber([probe_with()])
        harmless = source(random, language, HARMLESS[language], secret)
        assert scrubber.code(harmless, language) == harmless
        mixed = source(random, language, HARMLESS[language] + PRIVATE[language] * 2, secret)
        hidden = scrubber.code(mixed, language)
        assert shape(hidden, language) == shape(mixed, language), hidden
        assert GUESSED not in hidden and parts_in(hidden, secret) == [], hidden


def test_a_literal_is_hidden_inside_its_quotes_and_the_command_keeps_its_words():
    script = 'KEY=os.environ["KEY"]\npassword = "swordfish"\n'
    command = ("sh", "-c", f"run --password {GUESSED}", "--token", GUESSED, "it's", "/pool/ann/rows.csv")
    probe = probe_with(command=command, variables={"DB_PASSWORD": "a b'c", "KEY": "[secret $DECLARED]"})
    report = bug_report(None, probe, ReproducerFiles({"a.py": script}))
    assert 'KEY=os.environ["KEY"]\npassword = "***"\n' in report
    assert shlex.split(next(line for line in report.splitlines() if "sh -c" in line)) == [
        *("DB_PASSWORD=***", "KEY=$DECLARED", "sh", "-c", "run --password '***'"),
        *("--token", "***", "it's", "…/rows.csv"),
    ]
