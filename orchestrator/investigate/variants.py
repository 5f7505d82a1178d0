"""Does a bad end that passes fail after all, with something that a probe normally keeps out?"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock
from orchestrator.model.observation import Symptom
from orchestrator.search.oracle import expected_symptoms, judge
from orchestrator.system import inherit


@dataclass(frozen=True)
class Variant:
    variables: tuple[str, ...]
    """These come from the user's shell."""
    wheels: tuple[str, ...]
    result: TrialResult
    mark: Mark


Variants = tuple[Variant, ...]
"""If one of them fails, it is the last."""


def try_variants(context: Context, axis: str, passed: TrialResult) -> Planning[Variants]:
    assert passed.probe.lock
    tried = []
    for variables, wheels in _variants(passed.cell, passed.probe.lock, axis):
        cell = replace(
            passed.cell,
            variables=passed.cell.variables | {name: os.environ[name] for name in variables},
            wheels=passed.cell.wheels | wheels,
        )
        (result,) = yield from context.run([Trial(cell)], "variants")
        mark = judge(Symptom(), result.observation).mark
        if shown := expected_symptoms(result.observation, cell.case.expect):
            (again,) = yield from context.run([Trial(cell, repeat=1)], "variants")
            mark = Mark.BAD if judge(shown[0], again.observation).mark is Mark.BAD else Mark.UNKNOWN
        context.steps.append(Tried(cell.values[axis], result, mark, "variants"))
        tried.append(Variant(variables, tuple(wheels.values()), result, mark))
        if mark is Mark.BAD:
            break
    return tuple(tried)


def _variants(cell: Cell, lock: Lock, axis: str) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    """Yield the shell's library paths and the release's other wheels: first apart, and then together."""
    given = cell.case.env | cell.variables
    names = tuple(name for name in inherit.LIBRARY_PATHS if os.environ.get(name) and name not in given)
    groups = dict.fromkeys([(), *((name,) for name in names), names])
    packages = dict.fromkeys([axis, "torch"])
    wheels = [{}, *({name: file} for name in packages for file in lock.other_wheels.get(name, ()))]
    pairs = ((group, wheel) for group in groups for wheel in wheels if group or wheel)
    yield from sorted(pairs, key=lambda pair: len(pair[0]) + len(pair[1]))
