import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.normalise import normalise, restored

SAME = [
    ("no attribute 'bool'. Did you mean: 'bool_'?", "no attribute 'bool'."),
    (
        "cannot import name 'q' from 'web.urls' (/c/envs/1/venv/lib/python3.9/site-packages/web/urls.py)",
        "cannot import name 'q' from 'web.urls' (/usr/lib/python3/dist-packages/web/urls/__init__.py)",
    ),
    ("Client.__init__() got an unexpected keyword", "__init__() got an unexpected keyword"),
    ("no '/tmp/firstbad-probe-a1/work/in.csv'", "no '/var/x/firstbad-probe-zz/work/in.csv'"),
    ("in /tmp/firstbad-probe-a1/tmp/run_kqzw/w.bin", "in /tmp/firstbad-probe-b/tmp/run_abcd/w.bin"),
    ("in /tmp/firstbad-probe-a1/home/.cache/x", "in /tmp/firstbad-probe-b2/home/.cache/x"),
    ("/a/site-packages/c.cpython-39-x86_64-linux-gnu.so: bad", "/b/site-packages/c.abi3.so: bad"),
    ('ASSERT FAILED at "../aten/Ops.cpp":120, sorry', 'ASSERT FAILED at "../aten/Ops.cpp":98, sorry'),
    ("<Node object at 0x7f3a2c001d90>", "<Node object at 0x55d0c0ffee00>"),
    ("worker (pid 4411) on 127.0.0.1:40112", "worker (pid 87) on 127.0.0.1:5001"),
    ("[Rank 0] waited 600012 milliseconds", "[Rank 3] waited 600950 milliseconds"),
    ("found cuda:0 and cpu on rank 1", "found cuda:3 and cpu on rank 0"),
    ("job 0a1b2c3d-1111-2222-3333-444455556666", "job ffffffff-aaaa-2222-3333-444455556666"),
    ("at 2030-01-02 10:00:01,5 after 1.5s", "at 2030-02-03 11:30:00,7 after 12.25s"),
    ("needs lib>=1.2, found 1.1.0+cu118.", "needs lib>=1.4, found 1.3.0rc1."),
    ("removed in 2.0", "removed in 2.0.1"),
    ("off by 0.0312577", "off by 3.12611e-02"),
    ("wanted 20.00 MiB", "wanted 1.5 GiB"),
    ("unused {'b', 'a'}", "unused {'a', 'b'}"),
]
DIFFERENT = [
    ("no attribute 'bool'", "no attribute 'float'"),
    ("no rule for aten::to.dtype_layout", "no rule for aten::item"),
    ("got float16", "got float32"),
    ("shapes (2x3 and 4x5)", "shapes (2x3 and 4x6)"),
    ("size [8, 128]", "size [8, 256]"),
    ("expected rank 2", "expected rank 3"),
    ("on cuda:0 and cpu", "on cuda:0 and meta"),
    ("expected 1.0, got 0.5", "expected 1.0, got nan"),
    ("no '/home/a/config.json'", "no '/home/a/vocab.json'"),
    ("no route /v1/users", "no route /v2/users"),
    ("libcudart.so.11.0: cannot open", "libcudart.so.12: cannot open"),
    ("Invalid frequency: '5min'", "Invalid frequency: '5s'"),
    ("load() missing 1 argument", "dump() missing 1 argument"),
]


@pytest.mark.parametrize(("a", "b"), SAME)
def test_what_varies_between_runs_and_releases_is_dropped(a, b):
    assert normalise(a) == normalise(b)


@pytest.mark.parametrize(("a", "b"), DIFFERENT)
def test_failures_that_differ_stay_apart(a, b):
    assert normalise(a) != normalise(b)


def test_the_text_still_reads_well():
    message = "open('/tmp/firstbad-probe-q/work/data/a.csv') failed in pid 71 after 3 s."
    assert normalise(message) == "open('data/a.csv') failed in pid <pid> after <duration>"


WORDS = sorted({word for pair in SAME + DIFFERENT for text in pair for word in text.split()})


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS) | st.text("a1./: '", max_size=6), max_size=8).map(" ".join))
def test_normalising_twice_changes_nothing(message):
    assert normalise(normalise(message)) == normalise(message)


@pytest.mark.parametrize(
    "message",
    [
        "ImportError: needs numpy>=1.22.4, but 1.21.0 is installed",
        "AssertionError: assert 0.12345678 == 0.5",
        "OutOfMemoryError: Tried to allocate 20.00 MiB (GPU 0; 7.79 GiB total) after 3.5 seconds",
        "ValueError: 2.1.0+cu121",
        "OSError: bound to 127.0.0.1:5432 at 12:01:02",
    ],
)
def test_a_quoted_error_has_its_numbers_back(message):
    assert normalise(message) != message
    quote = restored(f"a.py::b: {normalise(message)} (and 2 more)", f"Other 9.9.9\n{message}.")
    assert quote == f"a.py::b: {message} (and 2 more)"
