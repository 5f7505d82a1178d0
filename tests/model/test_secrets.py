import base64
import difflib
import html
import json
import pprint
import reprlib
import shlex
import textwrap
import unittest.util
from pathlib import Path
from random import Random
from urllib.parse import quote, urlencode

import pytest
from _pytest._io.saferepr import saferepr

from orchestrator.model.secrets import Secrets
from tests.rigs.leaks import made_up, parts_in

SPELLINGS = {
    "plain": str,
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "nested": lambda text: repr(repr(json.dumps({"key": repr(text)}))),
    "bytes of json": lambda text: repr(json.dumps(text).encode()),
    "test id": lambda text: text.encode("unicode_escape").decode(),
    "shell": shlex.quote,
    "html": html.escape,
    "address": quote,
    "query": lambda text: urlencode({"key": text}),
    "query in a query": lambda text: quote(quote(text, safe=""), safe=""),
    "hex": lambda text: text.encode().hex(),
    **{
        f"basic {user}": lambda text, user=user: base64.b64encode(f"{user}:{text}".encode()).decode()
        for user in ("a", "ab", "abc")
    },
    "base64 in an address": lambda text: quote(base64.b64encode(f"u{text}!".encode()), safe=""),
    "jwt": lambda text: base64.urlsafe_b64encode(json.dumps([text]).encode()).decode(),
}


def wrapped(text, random, margin):
    width = random.randint(3, 60)
    return f"\n{margin}".join(text[start : start + width] for start in range(0, len(text), width))


def diffed(text, random):
    place = random.randrange(len(text))
    return "\n".join(f"E  {line}" for line in difflib.ndiff([text], [f"{text[:place]}#{text[place + 1 :]}"]))


CUTS = {
    "whole": lambda text, random: text,
    "pytest": lambda text, random: saferepr(text, random.choice([30, 42, 60])),
    "reprlib": lambda text, random: reprlib.repr(text),
    "unittest": lambda text, random: " != ".join(unittest.util._common_shorten_repr(text, "x" * 99)),
    "summary": lambda text, random: text[: random.randrange(len(text))] + "...",
    "diff": diffed,
    "wrapped": lambda text, random: wrapped(text, random, random.choice(["", "E   ", "[rank0]: ", "  "])),
    "pprint": lambda text, random: pprint.pformat(text.encode(), width=30),
    "textwrap": lambda text, random: textwrap.fill(text, 24),
}


@pytest.mark.parametrize("seed", range(30))
def test_no_spelling_of_a_secret_is_left_however_it_is_cut(seed):
    random = Random(seed)
    secret = made_up(random)
    secrets = Secrets({"KEY": secret})
    for how, spell in SPELLINGS.items():
        spelt = spell(secret)
        for cut_by, cut in CUTS.items():
            text = f"before it:\n{cut(spelt, random)}\nand so after"
            hidden = secrets.hide(text)
            # What is left may be the spelling's own frame, with the bits that base64 shares with it.
            left = [part for part in parts_in(hidden, spelt, 10) if sum(map(str.isalnum, part)) > 7]
            assert left == [], (how, cut_by, hidden)
            assert hidden.startswith("before it:\n") and hidden.endswith("\nand so after"), (how, cut_by)
            assert secrets.hide(hidden) == hidden


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("assert 'Zq8Lw3Rt7Yp1...Ds0Ac8Ue3Io7P' == ''", "assert '[secret]...[secret]' == ''"),
        ("'Zq8L[31 chars]3Io7P' != ''", "'[secret][31 chars][secret]' != ''"),
        ("+ Zq8Lx3Rt7Yp1Xn5Vb9Mk2Jh6Gf4Ds0Ac8Ue3Io7P", "+ [secret]"),
        ("Zq8Lw3Rt7Yp1Xn5Vb9Mk2\nJudge", "[secret]\nJudge"),
        ("'correct hors...attery staple'", "'[secret]...[secret]'"),
        ("\nE   - ttery staple\n", "\nE   - [secret]\n"),
        ("pw=admin&x, \\nadmin, u%3Aadmin", "pw=[secret]&x, \\n[secret], u%3A[secret]"),
        ("Basic dTphZG1pbg==", "Basic dTp[secret]=="),
        ("[secret] secret", "[secret] [secret]"),
    ],
)
def test_what_is_left_of_a_secret(text, expected):
    values = "Zq8Lw3Rt7Yp1Xn5Vb9Mk2Jh6Gf4Ds0Ac8Ue3Io7P", "correct horse battery staple", "admin", "secret"
    assert Secrets({f"KEY{number}": value for number, value in enumerate(values)}).hide(text) == expected


def test_text_without_a_secret_is_left_as_it_is():
    random = Random(0)
    account = json.dumps({"type": "service_account", "project_id": "mine", "key": made_up(random)}, indent=8)
    values = [
        "1",
        "e",
        "true",
        "test_password",
        "admin",
        "postgresql://app:Xk29dLq0@localhost:5432/db",
        account,
    ]
    values += ["connection-timeout-2024", "00000000aaaaaaaaQ", *(made_up(random) for _ in range(10))]
    secrets = Secrets({f"KEY{number}": value for number, value in enumerate(values)})
    text = "\n".join(
        [
            Path(difflib.__file__).read_text(),
            "KeyError: 'project_id' service_account administrator admin.site test_password_reset",
            "connection refused by localhost:5432, in sqlalchemy.dialects.postgresql at 0x00000000 ...",
            *(f"{random.random()} {random.randbytes(32).hex()}" for _ in range(2000)),
        ]
    )
    assert secrets.hide(text) == text


def test_a_secret_that_was_set_aside_is_put_back_as_it_is_today():
    stored = Secrets({"KEY": "Hd72kLq90xPw"}).set_aside("login Hd72kLq90xPw test[[secret KEY]]")
    assert stored == "login [secret $KEY] test[[secret KEY]]"
    assert Secrets({"KEY": "renewed-7Yp1"}).put_back(stored) == "login renewed-7Yp1 test[[secret KEY]]"
