"""Writes made-up results to a real store."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product

from packaging.version import Version

from orchestrator.model.cell import SETTING_AXES
from orchestrator.model.checks import Checks
from orchestrator.model.finding import Change, Culprit, Finding, Mark, Step, Stretch, Verdict
from orchestrator.model.lock import Distribution, Lock, Move
from orchestrator.model.machine import HostKind
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.run import About, Entry, Run
from orchestrator.model.signature import Frame, Signature, of_tests
from orchestrator.store.store import new_id

NOW = datetime.now(UTC).replace(microsecond=0)
CPU = HostKind("linux-x86_64")
GPU = HostKind("linux-x86_64", "NVIDIA A100", "570.86")
PARAMETERS = ("dtype",)

MASK = "RuntimeError: NYI: Functionalize rule for custom_function_call"
JIT = "AttributeError: module 'torch.jit' has no attribute 'script'"
DTYPE = "RuntimeError: mat1 and mat2 must have the same dtype, but got Float and BFloat16"
CACHE = "ImportError: cannot import name 'HybridCache' from 'transformers'"


def days_ago(days):
    return NOW - timedelta(days=days)


def signature(text):
    frames = (
        Frame("repro.py", 21, "<module>"),
        Frame("transformers/models/gpt2/modeling_gpt2.py", 874, "forward", "transformers"),
        Frame("transformers/masking_utils.py", 392, "sdpa_mask_recent_torch", "transformers"),
        Frame("torch/_functorch/vmap.py", 282, "vmap_impl", "torch"),
    )
    return Signature("exception", text, text, frames)


def lock(cell, extra=None, **more):
    versions = {"numpy": "2.4.6", "tokenizers": "0.22.1", **cell, **(extra or {})}
    distributions = tuple(
        Distribution(
            name, version, "wheel", f"https://files.test/{name}-{version}.whl", digest(name, version)
        )
        for name, version in versions.items()
        if name not in (*SETTING_AXES, *PARAMETERS) and version != "none"
    )
    return Lock(cell.get("python", "3.11.7"), "linux-x86_64", distributions, **more)


def entry(store, cell, result, case="demo", when=NOW, log="", marks=(), **more):
    """`result` is an outcome's name, the text of a failure, or None for a cell that was not run."""
    flags = dict.fromkeys(marks, True)
    if result is None:
        return Entry(case, cell, **flags)
    if result in [outcome.value for outcome in Outcome]:
        reasons = {"skip": "It needs a GPU.", "uninstallable": "No wheel fits.", "error": "The disk is full."}
        parts = {"outcome": Outcome(result), "reason": reasons.get(result, "")}
    else:
        parts = {"outcome": Outcome.FAIL, "signature": signature(result)}
    parts |= {"lock": None if result == "uninstallable" else lock(cell), "host": "box1", "kind": CPU}
    probe = Probe(new_id(), case, cell, started=when, seconds=7.25, **parts | more)
    store.add_probe(probe, log)
    return Entry(case, cell, probe, **flags)


def suite_entry(store, cell, results, case="demo"):
    """`results` gives each test `pass`, `skip` or the text of its failure."""
    named = {how: frozenset(test for test in results if results[test] == how) for how in ("pass", "skip")}
    failed = {test: signature(how) for test, how in results.items() if how not in named}
    outcome, whole = (Outcome.FAIL, of_tests(failed)) if failed else (Outcome.PASS, None)
    probe = Probe(new_id(), case, cell, outcome, NOW, whole, lock=lock(cell), host="box1", kind=CPU)
    store.add_probe(probe, checks=Checks(named["pass"], named["skip"], failed))
    return Entry(case, cell, probe)


def run(store, entries, days=0.0, matrix="nightly", **more):
    axes = {}
    for one in entries:
        for axis, value in one.cell.items():
            axes[axis] = tuple(dict.fromkeys([*axes.get(axis, ()), value]))
    parts = {"axes": axes, "spec": f"matrix/{matrix}.toml"} | more
    made = Run(new_id(), matrix, days_ago(days), entries=tuple(entries), **parts)
    store.add_run(made)
    return made


def night(store, days, results, **more):
    """A run of one case along the package `lib`."""
    entries = [entry(store, {"lib": value}, result, when=days_ago(days)) for value, result in results.items()]
    return run(store, entries, days, **more)


def cells(**axes):
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def finding(**parts):
    return Finding(**{"id": new_id(), "case": "demo", "result": Verdict.FOUND, "created": NOW} | parts)


def searched(store, probes, **parts):
    """A finding with its probes, given as (value, result, phase)."""
    steps = []
    for value, result, phase in probes:
        probe = entry(store, {parts["axis"]: value}, result, parts["case"], log=f"tried {value}").probe
        mark = {"pass": Mark.GOOD, parts["signature"].text: Mark.BAD}.get(result, Mark.UNKNOWN)
        steps.append(Step(value, probe.id, mark, phase))
    ids = {step.value: step.probe for step in steps}
    ends = {"good_probe": ids.get(parts.get("last_good")), "bad_probe": ids.get(parts.get("first_bad"))}
    made = finding(steps=tuple(steps), **ends, **parts)
    store.add_finding(made)
    return made


def add_findings(store):
    """A bisection with a fix, a range and a blame."""
    values = (
        "4.50.0 4.50.3 4.51.0 4.51.3 4.52.4 4.53.0 4.53.3 4.54.0 4.54.1 4.55.0 4.55.4 4.56.0 4.56.2 4.57.0"
    )
    found = searched(
        store,
        [
            *[("4.50.0", "pass", "ends"), ("4.57.1", MASK, "ends"), ("4.53.3", "pass", "narrow")],
            *[("4.55.4", MASK, "narrow"), ("4.54.1", MASK, "narrow"), ("4.54.0", "pass", "narrow")],
            *[("4.54.0", "pass", "confirm"), ("4.54.1", MASK, "confirm")],
            *[("5.0.0", "pass", "fix"), ("4.57.6", MASK, "fix")],
        ],
        case="vmap_mask",
        axis="transformers",
        culprit="transformers",
        values=(*values.split(), "4.57.1", "4.57.6", "5.0.0", "5.1.0"),
        yanked=("4.57.0",),
        signature=signature(MASK),
        last_good="4.54.0",
        first_bad="4.54.1",
        last_bad="4.57.6",
        first_fixed="5.0.0",
        held={"python": "3.11", "torch": "2.9.0"},
        moved=(Move("transformers", "4.54.0", "4.54.1"),),
        ways_out=("transformers<4.54.1", "transformers>=5.0.0"),
        changes=(
            Change(
                "transformers",
                "models/gpt2/modeling_gpt2.py",
                "GPT2Model.forward",
                "@@ -3,3 +3,3 @@\n     hidden = embed(ids)\n-    mask = old(ids)\n+    mask = new(ids)",
            ),
        ),
        created=days_ago(3),
    )
    searched(
        store,
        [
            *[("2.3.0", "pass", "ends"), ("2.6.0", DTYPE, "ends"), ("2.4.1", "uninstallable", "narrow")],
            *[("2.5.0", DTYPE, "narrow"), ("2.4.0", "pass", "narrow")],
        ],
        case="sdpa_dtype",
        result=Verdict.RANGE,
        axis="torch",
        culprit="torch",
        values=("2.3.0", "2.3.1", "2.4.0", "2.4.1", "2.5.0", "2.5.1", "2.6.0"),
        signature=signature(DTYPE),
        last_good="2.4.0",
        first_bad="2.5.0",
        untested=("2.4.1",),
        stretches=(Stretch("2.4.1", "2.4.1", "No wheel fits."),),
        moved=(Move("sympy", "1.14.0", "1.13.1"), Move("torch", "2.4.0", "2.5.0")),
        notes=("Both ends were run twice.",),
        created=days_ago(4),
    )
    blame = finding(
        case="serve",
        culprits=(Culprit("werkzeug", "2.2.2", "3.1.3", "3.0.0"),),
        companions=("markupsafe",),
        constraints=("werkzeug<3.0.0",),
        moved=(Move("markupsafe", "2.0.1", "3.0.4"), Move("werkzeug", "2.2.2", "3.1.3")),
        signature=signature("ImportError: cannot import name 'url_quote' from 'werkzeug.urls'"),
        created=days_ago(5),
    )
    store.add_finding(blame)
    return found


TORCH = ("2.5.1", "2.6.0", "2.8.0", "2.9.0", "2.16.0")
TRANSFORMERS = (
    "4.50.0",
    "4.52.4",
    "4.53.3",
    "4.54.0",
    "4.54.1",
    "4.55.4",
    "4.57.6",
    "5.0.0",
    "5.5.4",
    "5.6.0",
)
DEEPSPEED = ("none", "0.18.2", "0.20.3")


def add_training_matrix(store):
    """Three nights of torch by transformers by deepspeed. transformers 5.6.0 appears on the last."""
    every = cells(python=["3.11"], torch=TORCH, transformers=TRANSFORMERS, deepspeed=DEEPSPEED)
    kept = [cell for cell in every if (cell["torch"], cell["deepspeed"]) != ("2.5.1", "0.20.3")]
    entries = [_training_entry(store, case, cell) for case in ("vmap_mask", "train_step") for cell in kept]
    old = [one for one in entries if one.cell["transformers"] != "5.6.0"]
    parts = {
        "cases": {
            "vmap_mask": About("Functionalizes a small GPT-2's forward pass.", "https://reports.test/1"),
            "train_step": About("One optimizer step under torchrun."),
        },
        "commit": "3f9c2ab41d07e6b5a8c1",
    }
    axes = {"python": ("3.11",), "torch": TORCH, "transformers": TRANSFORMERS[:-1], "deepspeed": DEEPSPEED}
    broken = entry(store, old[-1].cell, CACHE, old[-1].case, days_ago(2))
    run(store, old, 2, axes=axes, **parts)
    run(store, [*old[:-1], broken], 1, axes=axes, **parts)
    return run(store, entries, 0, axes=axes | {"transformers": TRANSFORMERS}, **parts)


def _training_entry(store, case, cell):
    torch, transformers, deepspeed = cell["torch"], cell["transformers"], cell["deepspeed"]
    new = transformers == "5.6.0"
    parts = {"case": case, "when": NOW if new else days_ago(2), "log": f"log of {case}"}
    if deepspeed == "0.20.3":
        parts |= {"host": "gpu1", "kind": GPU}
    if torch == "2.5.1" and transformers in ("5.5.4", "5.6.0"):
        return entry(store, cell, "uninstallable", **parts)
    if (torch, deepspeed) == ("2.16.0", "0.18.2"):
        forced = replace(lock(cell), overridden=("torch",))
        return entry(store, cell, JIT, marks=("declared", "known"), lock=forced, **parts)
    if case == "vmap_mask":
        bad = torch != "2.5.1" and Version("4.54.1") <= Version(transformers) < Version("5")
        return entry(store, cell, MASK if bad else "pass", **parts)
    if new:
        return entry(store, cell, CACHE, **parts)
    odd = {
        ("2.6.0", "4.50.0", "0.20.3"): None,
        ("2.6.0", "4.52.4", "0.20.3"): None,
        ("2.8.0", "4.53.3", "0.18.2"): "error",
        ("2.5.1", "4.50.0", "0.18.2"): "skip",
    }
    flaky = (torch, transformers, deepspeed) == ("2.9.0", "4.55.4", "none")
    return entry(
        store, cell, odd.get((torch, transformers, deepspeed), "pass"), marks=["flaky"] * flaky, **parts
    )
