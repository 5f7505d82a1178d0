"""What counts as a difference between two measurements."""

import base64
import io
import json
import random

import numpy as np
import pytest

from orchestrator.model.quantity import MOST_MEASURED, Measurement, Quantity
from orchestrator.model.secrets import Secrets
from orchestrator.probe import measuring
from orchestrator.probe.measuring import without_versions
from orchestrator.search.compare.noisy import deviation, p_value
from orchestrator.search.compare.steady import Steady
from orchestrator.search.compare.values import Unreadable


def differ(before, after, file="", **tolerance):
    """Each side is one text, or a list with one for each run."""
    sides = [tuple(map(Measurement, [side] if isinstance(side, str) else side)) for side in (before, after)]
    scale = Steady(Quantity("file" if file else "output", file, **tolerance), tuple(sides))
    return scale.between(sides[0][0], sides[1][0]).difference(sides[0][0], sides[1][0])


def saved(*array, **arrays):
    file = io.BytesIO()
    (np.save if array else np.savez_compressed)(file, *array, **arrays)
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("loss: 5.4868946", "loss: 5.4869189", "values"),
        ("1.0", "nan", "values"),
        ("x nan 1", "x nan 1", None),
        ("x inf", "x -inf", "values"),
        ("[1, 2]", "[1, 2, 3]", "values"),
        ("0.5\n0.25", "0.5", "values"),
        ("ok True", "ok False", "values"),
        ("size 3GB", "size 4GB", "values"),
        ("loss 1.5", "Loss = 2.5", "values"),
        ("loss 1.5", "loss None", "values"),
        ("loss None", "loss 1.5", "values"),
        ("a 1 b 2", "a 2 b 1", "values"),
        ("{'a': 1.0}", "{'a': np.float64(1.0)}", "text"),
        ("ok True", "ok np.True_", "text"),
        ("x 1.0", "x 1.", "text"),
        ("x 100000.0", "x 1e5", "text"),
        ("[1. 2. 3.]", "[1. 2.\n 3.]", "text"),
        ("loss 1.5", "Loss = 1.5", "text"),
        ("x 1 2", "x 1 y 2", "text"),
        ("Hello , world", "Hello, world", "text"),
        ("dtype float32", "dtype float64", "text"),
        ("loss 1.5", "Using 2 threads\nloss 1.5", "text"),
        ("Using 2 threads\nloss 1.5", "loss 1.5", "text"),
        ("speed 9.81 m/s", "speed 32.2 m/s", "values"),
        ("half-life 20 min", "half-life 21 min", "values"),
        ("crc 0x1a2b3c4d", "crc 0x5e6f7a8b", "text"),
        ("pid 7 hash 12345678901234567890", "pid 7 hash 12345678901234567891", "text"),
        ("due 2026-01-01 10:00:00", "due 2026-01-01 11:00:00", "text"),
        ("\x1b[32mloss 1\x1b[0m\n", "\x1b[31mloss 1\x1b[0m\n", "text"),
        ("\x1b[32mloss 1\x1b[0m\n", "\x1b[32mloss 2\x1b[0m\n", "values"),
        ("a\r\n", "a\n", "text"),
    ],
)
def test_numbers_are_compared_as_numbers(before, after, kind):
    found = differ(before, after)
    assert (found and found.kind) == kind


@pytest.mark.parametrize(
    "noise",
    [
        lambda dice: f"pid {dice.randrange(10**5)}\n",
        lambda dice: f"{dice.random()}\n",
        lambda dice: f"{dice.getrandbits(64):x}\n",
        lambda dice: f"run {dice.getrandbits(32):x}-{dice.getrandbits(16):x} ",
        lambda dice: f"2026-01-01 10:{dice.randrange(10, 60)}:{dice.randrange(10, 60)} INFO ",
        lambda dice: f"now {1.8e9 + dice.random()} ",
        lambda dice: f"wrote /tmp/tmp{dice.getrandbits(30):x}/a.txt\n",
        lambda dice: f"said {' '.join(dice.choices('abcdefgh', k=dice.randrange(2, 9)))} and stopped\n",
        lambda dice: f"<A at {dice.getrandbits(48):#x}> took {dice.random():.3f}s ",
        lambda dice: "0%|\r" * dice.randrange(9) + f"100%|#| 4/4 [00:01<00:00, {dice.random():.2f}it/s]\n",
        lambda dice: f"id {dice.getrandbits(30):x} {dice.sample(range(99), dice.randrange(9))} ",
        lambda dice: f"id {10**18 + dice.randrange(50)}\n",
        lambda dice: "waiting\n" * dice.randrange(9),
        lambda dice: "".join(f"{dice.getrandbits(40):x}z\n" for _ in range(dice.randrange(9))),
        lambda dice: "".join(f"10:00:{dice.randrange(10, 60)} {name} up\n" for name in dice.sample("abc", 3)),
        lambda dice: "".join(f"step {step}: {dice.choices((2, 3), (9, 1))[0]}ms\n" for step in range(200)),
        lambda dice: "".join(dice.choices(["in 1ms\n", "in 990us\n"], (9, 1), k=200)),
        lambda dice: "".join(dice.choices(["worker a\n", "worker b\n"], k=200)),
    ],
)
def test_what_varies_anyway_neither_counts_nor_hides_a_change(noise):
    dice = random.Random(1)

    def runs(loss):
        return [f"{noise(dice)}loss {loss}\n" for _ in range(3)]

    assert differ(runs(0.8), runs(0.8)) is None
    found = differ(runs(0.8), runs(0.8001))
    assert (found.kind, found.name, found.old, found.new) == ("values", "loss", 0.8, 0.8001)


@pytest.mark.parametrize(
    ("form", "before", "after"),
    [
        ("/tmp/{word}\n{result}", "cat", "dog"),
        ("{word}\n{result}\n{word}", "cat", "dog"),
        ("{word}\n{result}", 1, 2),
        ("id {word}\nid {result}", "cat", "dog"),
        ("/tmp/{word}/{result}.txt", "cat", "dog"),
        ("{words} label {result} tags {words}", "cat", "dog"),
        ("{lines}{result}", "cat", "dog"),
        ("{ranks}{result}", "cat\ndog", "dog\ncat"),
        ("{first}{result}", 5, 6),
        ("{number}\n" * 10 + "{result}", 0.5, 0.6),
        ("{pid} {result}", 0.5, 0.6),
        ("{uptime} {result}", 0.5, 0.6),
    ],
)
def test_a_result_that_looks_like_the_noise_beside_it_still_counts(form, before, after):
    dice = random.Random(0)

    def runs(result):
        return [
            form.format(
                result=result,
                word=f"tmp{dice.getrandbits(30):x}",
                words=" ".join(dice.choices("abcdefgh", k=run + 2)),
                lines="".join(f"x{dice.getrandbits(30):x}\n" for _ in range(run)),
                ranks="".join(f"rank {name}\n" for name in "abcab"[run : run + 3]),
                first="" if run else "17\n",
                number=dice.random(),
                pid=3_000_000 + dice.randrange(99),
                uptime=500_000 + dice.random(),
            )
            for run in range(3)
        ]

    assert differ(runs(before), runs(before)) is None
    assert differ(runs(before), runs(after))


def test_ranks_that_print_in_any_order_keep_their_values():
    def runs(loss):
        lines = [f"rank 0 loss {loss}\n", "rank 1 loss 0.7\n"]
        return ["".join(lines), "".join(lines[::-1])]

    assert differ(runs(0.5), runs(0.5)[::-1]) is None
    assert differ(runs(0.5), runs(0.6)).after == "rank 0 loss 0.6"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([[1, 2], [3, 4]], [[1, 2, 3, 4]]),
        ([[1], [2, 3]], [[1, 2], [3]]),
        ([1], 1),
        ([["a"]], ["a"]),
        ([{"a": 1, "b": 2}, {"c": 3}], [{"a": 1}, {"b": 2, "c": 3}]),
        ({"a": {"b": 1}}, {"a.b": 1}),
    ],
)
def test_the_shape_of_json_is_a_result(before, after):
    found = differ(json.dumps({"ids": before}), json.dumps({"ids": after}), "r.json")
    assert found.before != found.after


@pytest.mark.parametrize(
    ("before", "after", "amount"),
    [
        ("size 1 GB", "size 2 GB", "×2.0"),
        ("size 1 GB", "size 2 MB", ""),
        ("size_gb 1", "size_mb 2", ""),
        ("share 0.5", "share 50%", ""),
        ("cost $1", "cost €2", ""),
        ("rows 1,200", "rows 1,300", ""),
        ("x 1.0", "x np.float64(2.0)", "×2.0"),
    ],
)
def test_a_change_has_a_size_only_if_its_numbers_are_in_one_unit(before, after, amount):
    found = differ(before, after)
    assert (found.kind, found.amount, found.size) == ("values", amount, 1 if amount else None)


def test_a_long_line_is_shown_where_it_differs():
    found = differ("a " * 500 + "1", "a " * 500 + "2")
    assert (found.before[-3:], found.after[-3:]) == ("a 1", "a 2")


def test_lines_of_a_first_run_and_the_order_of_ranks_are_left_out():
    assert differ(["Downloading\nx 1", "x 1", "x 1"], ["x 1"] * 3) is None
    assert differ(["a 1\nb 2", "b 2\na 1"], ["b 2\na 1", "a 1\nb 2"]) is None


def test_a_noisy_number_still_shows_a_nan_or_another_shape():
    assert differ(["loss 0.81", "loss 0.93"], ["loss nan"] * 2).after == "loss nan"
    assert differ(["loss 0.81", "loss nan"], ["loss nan"] * 2) is None
    dice = np.random.default_rng(0)
    before, after = ([saved(dice.random(size)) for _ in range(3)] for size in (20, 21))
    assert "shape (21,)" in differ(before, after, "r.npy").after


def test_a_wobble_in_the_last_digits_hides_only_changes_of_its_own_size():
    before = ["x 1.0000001", "x 1.0000002", "x 1.0000001"]
    assert differ(before, ["x 1.0000004"] * 3) is None
    assert differ(before, ["x 1.0001"] * 3).kind == "values"


def test_rounding_is_passed_over_only_if_the_ends_differ_by_far_more():
    start, rounded, changed, token = map(
        Measurement, ["0.8 50000", "0.8000001 50000", "1.6 50000", "0.8 50001"]
    )
    scale = Steady(Quantity("output"))
    assert scale.between(start, changed).difference(start, rounded) is None
    assert scale.between(start, changed).difference(start, token).new == 50001
    assert scale.between(start, rounded).difference(start, rounded).kind == "values"
    assert Steady(Quantity("output", rtol=0)).between(start, changed).difference(start, rounded)


def test_a_tolerance_replaces_the_learnt_noise():
    assert differ("x 100", "x 101", rtol=0.02) is None
    assert differ("x 100", "x 101", atol=0.5).kind == "values"
    assert differ("x 100", "x nan", rtol=1e9).kind == "values"


def test_json_and_csv_are_compared_by_key_and_column():
    assert differ('{"a": 1, "b": [1.5, 2]}', '{\n"b": [1.5, 2],\n"a": 1}', "r.json") is None
    found = differ('{"m": {"f1": [0.5, 0.7]}}', '{"m": {"f1": [0.5, NaN]}}', "r.json")
    assert (found.before, found.after) == ("m.f1[1]: 0.7   (1 of 2 differ)", "m.f1[1]: nan   (1 of 2 differ)")
    assert differ('{"label": "cat"}', '{"label": "dog"}', "r.json").after == 'label: "dog"'
    assert differ("a,b\n1,2\n", '"a";"b"\r\n1;2\r\n', "r.csv") is None
    assert differ("a,b\n1,2\n3,4", "a,b\n1,2\n3,", "r.csv").after.startswith("b[1]: nan")
    assert differ("a,b\n1,2\n3,4", "a,b\n1,2", "r.csv").after == "a: 1 number\nb: 1 number"
    assert differ("word\ncat", "word\n cat", "r.csv").kind == "text"


@pytest.mark.parametrize(
    ("after", "shown"),
    [
        (np.zeros((2, 3)), None),
        (np.zeros((2, 3), order="F"), None),
        (np.zeros((3, 2)), "r.npy: shape (3, 2), float64"),
        (np.zeros((2, 3), "float32"), "r.npy: shape (2, 3), float32"),
        (np.array([[0, 0, 0], [0, np.nan, 0]]), "r.npy[1, 1]: nan   (1 of 6 differ)"),
    ],
)
def test_nan_shape_and_dtype_are_told_apart(after, shown):
    found = differ(saved(np.zeros((2, 3))), saved(after), "r.npy")
    assert (found and found.after) == shown


@pytest.mark.parametrize("pair", [([1 + 1j], [1 + 2j]), (["a"], ["b"]), ([2**60], [2**60 + 1]), (1.0, 2.0)])
def test_arrays_of_any_plain_dtype_are_compared(pair):
    before, after = (saved(x=np.array(one), empty=np.zeros(0)) for one in pair)
    assert differ(before, after, "r.npz").kind == "values"


def test_an_array_that_is_gone_is_named():
    assert differ(saved(a=[1], b=[2]), saved(a=[1]), "r.npz").after == "b: absent"


def test_safetensors_are_read_with_bfloat16():
    def file(*halves):
        entry = {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}
        header = json.dumps({"__metadata__": {"format": "pt"}, "w": entry}).encode()
        content = len(header).to_bytes(8, "little") + header + np.array(halves, "<u2").tobytes()
        return base64.b64encode(content).decode()

    found = differ(file(0x3F80, 0x4000), file(0x3F80, 0x4040), "r.safetensors")
    assert (found.old, found.new) == (2, 3)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("r.npy", lambda: saved(np.array([print], object)), "pickled"),
        ("r.npz", lambda: saved(x=np.array([print], object)), "pickled"),
        ("r.npz", lambda: saved(x=np.zeros(MOST_MEASURED, "u1")), "over the limit"),
        ("r.npy", lambda: saved(np.zeros(99))[:200], "damaged"),
        ("r.safetensors", lambda: "", "damaged"),
    ],
)
def test_a_file_that_is_not_safe_to_read_is_refused(name, content, said):
    with pytest.raises(Unreadable, match=said):
        Steady(Quantity("file", name)).values(Measurement(content()))


def test_a_printed_version_is_hidden_but_a_number_like_it_is_not():
    printed = "2.1.0+cpu my_lib 1.5 version: 1.5 loss 1.5 12.1.0"
    hidden = "<version> my_lib <version> version: <version> loss 1.5 12.1.0"
    assert without_versions(printed, {"torch": "2.1.0", "my-lib": "1.5"}).text == hidden


def test_a_constant_that_equals_an_installed_version_is_no_change():
    def printed(version, schema):
        return without_versions(f"lib {version} schema {schema}", {"lib": version})

    scale = Steady(Quantity("output"))
    assert scale.difference(printed("1.0.0", "1.0.0"), printed("1.0.1", "1.0.0")) is None
    assert scale.difference(printed("1.0.0", "1.0.0"), printed("1.0.1", "2.0.0"))


@pytest.mark.parametrize(
    ("pattern", "number"),
    [(r"^loss (\S+)", "2.25"), (r"\Aloss (\S+)", "1.0"), (r"loss \S+ s\nx (\d+)", "7.0")],
)
def test_a_metric_is_read_from_the_whole_output(monkeypatch, pattern, number):
    monkeypatch.setattr(measuring, "_WINDOW", 40)
    for padding in range(130):
        meter = measuring.Metric(pattern)
        printed = "loss 1\n" + "é" * padding + "\nloss \x1b[1m2.25 s\nx 7\n" + "no loss 3\n" * 30
        for byte in printed.encode():
            meter.feed(bytes([byte]))
        assert meter.read(Secrets()).text == number


def test_the_statistics_agree_with_their_tables():
    assert p_value([1, 2, 3, 4, 5], [6, 7, 8, 9, 10]) == pytest.approx(2 / 252)
    assert p_value([1, 2, 3, 4, 7], [5, 6, 8, 9, 10]) == pytest.approx(8 / 252)
    assert p_value([1] * 5, [1] * 5) == 1
    dice = random.Random(0)
    assert deviation([dice.gauss(0, 3) for _ in range(300)]) == pytest.approx(3, rel=0.1)


def test_a_decimal_comma_and_a_typeset_minus_belong_to_their_numbers():
    assert differ("a,b\n0.5,2\n", "a;b\n0,5;2\n", "r.csv") is None
    assert differ("loss 0.5", "loss \N{MINUS SIGN}0.5").kind == "values"
