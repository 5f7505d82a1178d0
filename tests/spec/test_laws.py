"""What holds of the parsers for any input."""

import re
from contextlib import suppress
from pathlib import Path

import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.model.errors import BadInput
from orchestrator.model.requirement import extras_of, merged, name_of, split_extras
from orchestrator.model.size import MAX_SECONDS, read_duration, read_size, show_size
from orchestrator.model.versions import as_version, same_version, satisfies
from orchestrator.spec import tables, values
from orchestrator.spec.case import CaseTable, read_case
from orchestrator.spec.header import read_header
from orchestrator.spec.matrix import MatrixTable, read_matrix

law = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

PIECES = (
    *(
        "0",
        "1",
        "3",
        "10",
        "9" * 5000,
        "٣",
        ".",
        ",",
        " ",
        "\n",
        "\0",
        "-",
        "+",
        "*",
        "x",
        "v",
        "rc",
        "|",
        ";",
        "$(",
    ),
    *(
        "<",
        ">",
        "=",
        "==",
        "!=",
        "~=",
        "~",
        "/",
        "@",
        "[",
        "]",
        "cu",
        "py",
        "gb",
        "m",
        "h",
        "git+",
        "http://",
        ".whl",
    ),
)
messy = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(max_size=12)
releases = st.lists(st.integers(0, 12), min_size=1, max_size=3).map(lambda parts: ".".join(map(str, parts)))
ranges = st.lists(st.tuples(st.sampled_from(["<", "<=", ">", ">=", "!="]), releases).map("".join), min_size=1)
names = st.sampled_from(["a", "b", "c-d"])
lines = st.builds(
    "{}{}{}".format, names, st.sampled_from(["", "[x]", "[y]"]), st.sampled_from(["", "==1", "<2"])
)


def tables_of(*models):
    keys = [field.alias or name for model in models for name, field in model.model_fields.items()]
    key = st.sampled_from([*keys, "lib", "cuda", "range", "pick", "command"])
    value = st.recursive(
        messy | releases | st.booleans() | st.integers() | st.floats() | st.dates(),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(key, inner, max_size=2),
        max_leaves=4,
    )
    return st.dictionaries(key, value, max_size=2)


@law
@given(st.sampled_from(["lib", "python", "cuda", "image"]), messy)
def test_an_axis_value_is_refused_or_settled_and_is_never_an_option(axis, text):
    try:
        value = values.axis_value(axis, text, Path.cwd())
    except BadInput:
        return
    assert not value.startswith("-") and value.isprintable()
    assert values.axis_value(axis, value, Path.cwd()) == value


@law
@given(messy)
def test_a_name_or_a_range_is_refused_or_settled(text):
    with suppress(BadInput):
        assert re.fullmatch(r"[a-z0-9][a-z0-9-]*", values.axis_name(text))
    try:
        cleaned = values.version_range(text)
    except BadInput:
        return
    assert values.version_range(cleaned) == cleaned
    assert satisfies("1.0", cleaned) == (bool(cleaned) and SpecifierSet(cleaned).contains("1.0"))


@law
@given(releases, ranges, st.sampled_from([",", ", ", " "]))
def test_a_range_holds_the_releases_that_packaging_says(release, parts, joint):
    cleaned = values.version_range(joint.join(parts))
    assert satisfies(release, cleaned) == SpecifierSet(",".join(parts)).contains(release)
    assert (
        satisfies(f"{release}.dev1", cleaned)
        == satisfies(f"{release}+cpu", cleaned)
        == satisfies(release, cleaned)
    )


@law
@given(messy, messy)
def test_any_two_values_can_be_compared(first, second):
    assert same_version(first, first) and satisfies(first, first)
    assert same_version(first, second) == same_version(second, first)
    assert satisfies(first, f"{second}|none") >= satisfies(first, second) or first == second


@law
@given(st.integers(0, 99), st.integers(0, 999), st.sampled_from(["{}", '"v{}"', '["=={}"]', "[{}]"]))
def test_a_bare_number_keeps_its_digits(major, minor, form):
    (given,) = tables.as_list(tables.parse(f"a = {form.format(f'{major}.{minor}')}", "f")["a"])
    assert as_version(values.axis_value("lib", given, Path())) == Version(f"{major}.{minor}")


@law
@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, gap):
    assert (
        read_duration(f"{hours}h{gap}{minutes}{gap}MIN{gap}{seconds}s")
        == hours * 3600 + minutes * 60 + seconds
    )


@law
@given(messy, st.integers(10**4, 10**14))
def test_sizes_and_durations_are_refused_or_finite_and_a_shown_size_reads_back(text, size):
    with suppress(BadInput):
        assert 0 < read_duration(text) <= MAX_SECONDS
    with suppress(BadInput):
        assert read_size(text, "budget") >= 0
    assert abs(read_size(show_size(size), "budget") - size) <= size / 2


@law
@given(st.lists(lines, max_size=4), st.lists(lines, max_size=4))
def test_merging_requirements_keeps_every_name_and_extra_and_the_later_pins(first, second):
    def wanted(lines):
        return {(name_of(line), extra) for line in lines for extra in {"", *extras_of(line)}}

    both = merged(first, second)
    pinned = {name_of(line) for line in second if re.search("[=<]", line)}
    assert wanted(both) == wanted([*first, *second]) and set(second) <= set(both)
    assert all(line in second for line in both if name_of(line) in pinned and re.search("[=<]", line))


@law
@given(messy)
def test_a_path_has_no_name_and_splits_without_loss(text):
    assert name_of(f"/{text}") is None and "".join(split_extras(text)) == text


@law
@given(st.dictionaries(st.text(), st.text() | st.lists(st.text())), st.sampled_from(["# ", "#"]))
def test_a_header_gives_back_its_table(table, prefix):
    body = "".join(f"{prefix}{line}\n" for line in tomli_w.dumps(table).split("\n"))
    assert read_header(f"import os\n# /// script\n{body}# ///\nprint()\n", "f") == table


@law
@given(messy)
def test_any_text_is_toml_or_bad_input(text):
    with suppress(BadInput):
        assert isinstance(tables.parse(f"a = {text}", "f"), dict)


@law
@given(tables_of(CaseTable))
def test_any_header_is_a_case_or_an_error_that_names_the_script(tmp_path, table):
    toml = tomli_w.dumps({"tool": {"firstbad": table}})
    (tmp_path / "r.py").write_text(
        "# /// script\n" + "".join(f"# {line}\n" for line in toml.split("\n")) + "# ///"
    )
    try:
        assert read_case(tmp_path / "r.py").timeout > 0
    except BadInput as error:
        assert "r.py" in str(error)


@law
@given(tables_of(MatrixTable), tables_of(MatrixTable))
def test_any_spec_is_a_matrix_or_an_error_that_names_the_file(tmp_path, table, axes):
    (tmp_path / "r.py").touch()
    for spec in (table, {"axes": axes}, {"exclude": axes}):
        (tmp_path / "m.toml").write_text(tomli_w.dumps({"cases": "r.py"} | spec))
        try:
            assert read_matrix(tmp_path / "m.toml").cases
        except BadInput as error:
            assert "m.toml" in str(error)
