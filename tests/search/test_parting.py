"""Where two records of a model's calls part. `tests/real` has the records of real models."""

import json

import pytest

from orchestrator.probe.agent.torch_modules import UNCOMPILED
from orchestrator.search.compare.parting import first_parting


def call(name, inputs, output, weight=1.0, kind="Layer"):
    def tensors(named):
        summary = {"size": 8, "dtype": "torch.float32"}
        return {key: {**summary, "norm": one, "parts": [one], "samples": [one]} for key, one in named.items()}

    classes = [["lib", kind], *([["lib", "Model"]] if name else [])]
    given = inputs if isinstance(inputs, dict) else {".x": inputs}
    parts = {"inputs": given, "outputs": {".0": output}, "weights": {".weight": weight}}
    return json.dumps({"name": name, "classes": classes, **{key: tensors(one) for key, one in parts.items()}})


BEFORE = [call("a", 1, 2), call("b", 2, 3), call("c", 3, 4), call("", 1, 4)]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (BEFORE, None),
        ([call("a", 1, 2), call("b", 2, 3.1), call("c", 3.1, 5), call("", 1, 5)], ("output", "b")),
        ([call("a", 1, 2 + 1e-7), call("b", 2 + 1e-7, 3.1), call("", 1, 5)], ("output", "b")),
        ([call("new", 0, 9), call("b", {".hidden": 2, ".mask": 7}, 3.1), call("", 1, 5)], ("output", "b")),
        ([call("a", 1, 2), call("b", 2, float("nan")), call("", 1, 5)], ("output", "b")),
        ([call("a", 1, 2), call("b", 2.5, 3.5), call("", 1, 5)], ("output", "")),
        ([call("a", 1, 2.2, weight=1.1), call("", 1, 5)], ("weights", "a")),
        ([call("a", 1.5, 2.5), call("", 1.5, 5)], ("inputs", "")),
    ],
)
def test_the_first_module_has_the_same_input_and_another_output(after, expected):
    found = first_parting(["\n".join(BEFORE)], ["\n".join([*after, '{"cut'])])
    assert (found and (found.parting.how, found.parting.module)) == expected


def run(pooled, mixed, *more):
    return "\n".join([*more, call("pool", 1, pooled), call("mix", pooled, mixed), call("", 1, mixed)])


@pytest.mark.parametrize(
    ("before", "after", "module"),
    [
        ([(2, 3), (2.0002, 3.0002)], [(2.0003, 3.1), (2.0001, 3.1002)], "mix"),
        ([(2, 3), (2.0002, 3.0002)], [(2.1, 3.1), (2.1001, 3.1002)], "pool"),
        ([(2, 3), (2.0002, 3.0002)], [(2.0003, 3.0004), (2.0001, 3.0001)], None),
        ([(2, 3), (2.4, 3.0002)], [(2.5, 3.1), (2.2, 3.1002)], None),
    ],
    ids=["after the wobble", "in it", "only wobble", "hidden by it"],
)
def test_a_module_must_differ_by_more_than_its_runs_wobble(before, after, module):
    found = first_parting(*([run(*values) for values in side] for side in (before, after)))
    assert (found and found.parting.module) == module


def test_rounding_does_not_explain_a_change_that_may_be_the_compilers():
    before, after = [run(2, 3, UNCOMPILED)], [run(2, 3 + 1e-6, UNCOMPILED)]
    assert first_parting(before, after).parting.module == "mix"
    assert first_parting(before, after, one_compiler=False) is None
