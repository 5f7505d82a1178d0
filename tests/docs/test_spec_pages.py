import re
import tomllib

import jsonschema

from orchestrator.matrix.expand import MAX_CELLS
from orchestrator.spec import tables, text
from orchestrator.spec.case import CaseTable, find_case
from orchestrator.spec.header import read_header
from orchestrator.spec.matrix import MAX_ITEMS, MatrixTable, ValueRange, read_matrix
from orchestrator.system import inherit
from tests.rigs.manual import blocks, keys, section


def fields(model):
    return {field.alias or name for name, field in model.model_fields.items()}


def test_every_example_is_read_and_fits_the_schema(firstbad):
    firstbad.write("repro.py", "")
    firstbad.write("pyproject.toml", "")
    for example in blocks("matrix.md", "toml"):
        jsonschema.validate(tomllib.loads(example), firstbad("schema").json)
        assert read_matrix(firstbad.write("m.toml", example)).axes
    for example in blocks("cases.md", "python"):
        jsonschema.validate(read_header(example, "")["tool"]["firstbad"], firstbad("schema case").json)
        assert find_case(firstbad.write("repro.py", example)).requirements


def test_the_example_script_bisects_with_no_options(firstbad, lib):
    firstbad.write("repro.py", blocks("cases.md", "python")[0])
    assert firstbad.json("bisect repro.py")["first_bad"] == "1.5"


def test_the_pages_list_every_key_variable_and_limit():
    assert keys(section("matrix.md", "Top-level keys")) == fields(MatrixTable)
    assert keys(section("matrix.md", "Axes")) >= fields(ValueRange)
    assert keys(section("cases.md", "Header keys")) == fields(CaseTable)
    passed = (*inherit.NETWORK, *inherit.HUB, *inherit.TOOLS, *inherit.IDENTITY, *inherit.DEVICES)
    assert [name for name in passed if f"`{name.upper()}`" not in section("cases.md", "Variables")] == []
    limits = re.findall(r"\| ([\d,]+)", section("matrix.md", "Mistakes and limits"))
    assert limits == [f"{n:,}" for n in (tables.MAX_SPEC_BYTES, MAX_ITEMS, MAX_CELLS, text.MAX_BYTES)]
