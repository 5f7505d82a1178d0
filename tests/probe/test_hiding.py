"""Secrets in real probes: none is in the result, and the result says what it would have said without."""

import io
from random import Random

import numpy
import pytest

from orchestrator.model.checks import Scope
from orchestrator.model.outcome import Outcome
from orchestrator.model.quantity import Quantity
from orchestrator.model.secrets import Secrets
from orchestrator.probe import output
from orchestrator.system import uv
from tests.rigs.leaks import made_up, parts_in
from tests.rigs.probing import errors, probe, run_in

KEYS = {"ONE": "Zq8Lw3Rt7Yp1Xn5Vb9Mk2Jh6Gf4Ds0Ac8Ue3Io7P", "TWO": "pa\\ss'Wq93kdTv71\"Lm2xé"}
TESTS = """\
import os, unittest, pytest
ONE, TWO = os.environ["ONE"], os.environ["TWO"]
@pytest.mark.parametrize("key", [ONE, TWO, "plain"])
def test_each(key): assert key != ONE
def test_diff(): assert {"key": f"Bearer {ONE}"} == {"key": f"Bearer {ONE[:30]}"}
def test_tail(): assert ONE * 3 == ONE * 3 + TWO
class Old(unittest.TestCase):
    def test_shortened(self): self.assertEqual(ONE * 4, TWO * 9)
    def test_parts(self):
        with self.subTest(key=TWO): self.fail()
setattr(Old, f"test_made_{ONE}", lambda self: self.fail())
"""


def test_no_part_of_a_secret_is_in_a_result_and_its_tests_stay_apart(tmp_path):
    result = probe(tmp_path, "pytest -l", {"test_a.py": TESTS}, secrets=KEYS)
    assert [parts_in(repr(result), key, 6) for key in KEYS.values()] == [[], []]
    assert "test_a.py::test_each[[secret ONE]]" in result.checks.failed
    assert {"test_a.py::test_each[[secret TWO]]", "test_a.py::test_each[plain]"} <= run_in(result.checks)

    made = "test_a.py::Old::test_made_[secret ONE]"
    scope = Scope(only=(made, "test_a.py::test_each[plain]"), without=("test_a.py::test_each[[secret TWO]]",))
    renewed = KEYS | {"ONE": "Hd72kLq90xPwB3nM8cV5tR1yU6iO4aS9dF2gJ7hK"}
    narrowed = probe(tmp_path, "pytest", {"test_a.py": TESTS}, scope, secrets=renewed).checks
    assert made in narrowed.failed and errors(narrowed)[made] == errors(result.checks)[made]
    assert run_in(narrowed) & run_in(result.checks) >= {"test_a.py::test_each[plain]"}
    assert "test_a.py::test_each[[secret TWO]]" not in narrowed.passed


def test_short_and_common_secrets_change_no_verdict(tmp_path):
    script = "print('Zy7q'); raise OSError(28, 'No space left on device') if FULL else ValueError('test_e 1 of 11')"
    words = dict(enumerate(["1", "e", "Error", "test", "Traceback", "File", "line", "space", "Zy7q"]))
    secrets = {f"KEY{number}": word for number, word in words.items()}
    failed = probe(tmp_path, "python a.py", {"a.py": f"FULL = False\n{script}"}, secrets=secrets)
    assert failed.signature.text == "ValueError: test_e 1 of 11" and failed.signature.frames
    assert "Zy7q" not in repr(failed)
    full = probe(tmp_path, "python a.py", {"a.py": f"FULL = True\n{script}"}, secrets=secrets)
    assert full.outcome is Outcome.ERROR


def test_a_proxys_password_and_a_saved_hub_token_are_hidden_unasked(tmp_path, monkeypatch):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/token").write_text("saved-Xk29dLq0\n")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("ALL_PROXY", "http://me:Wq93%40kdTv71@127.0.0.1:9")
    log = probe(tmp_path, "echo $ALL_PROXY; cat $HF_HOME/token", {}).log
    assert log.split() == ["http://me:[secret]@127.0.0.1:9", "[secret]"]


def test_a_password_from_netrc_is_hidden_in_a_probe_and_in_a_failed_build(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine a.invalid login ann password Wq93@kdTv71\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert probe(tmp_path, f"cat {tmp_path}/netrc", {}).log.endswith("password [secret]\n")
    failure = uv.failure("error: The build backend returned an error\nValueError: Wq93@kdTv71", {})
    assert "kdTv" not in f"{failure} {failure.log}"


def test_arrays_that_hold_a_secret_are_not_measured(tmp_path):
    packed = io.BytesIO()
    numpy.savez_compressed(packed, notes=numpy.array([KEYS["ONE"]]))
    script = f"open('out.npz', 'wb').write({packed.getvalue()!r})"
    result = probe(
        tmp_path, "python a.py", {"a.py": script}, secrets=KEYS, measure=Quantity("file", "out.npz")
    )
    assert not result.measurement.text and "holds a secret" in result.measurement.problem


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_hidden_across_chunks_and_at_the_cut_of_a_long_log(seed, monkeypatch):
    random = Random(seed)
    secret = made_up(random)
    monkeypatch.setattr(output, "HEAD", random.randint(50, 200))
    monkeypatch.setattr(output, "TAIL", random.randint(50, 200))
    watched, stream = (
        output.Output(None, None, Secrets({"KEY": secret})),
        io.BytesIO(f"{secret}\n".encode() * 50),
    )
    while chunk := stream.read(random.randint(1, 30)):
        watched.feed(chunk)
    assert "bytes left out" in watched.text() and parts_in(watched.text(), secret) == []
