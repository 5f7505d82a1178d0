"""Check the conditions in a matrix's `exclude`, `when` and `known` tables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.model.case import Case
from orchestrator.model.cell import ABSENT
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version, holds, satisfies
from orchestrator.spec import values


@dataclass(frozen=True)
class Rules:
    """Hold the axes, cases and variable sets that a matrix's rules can refer to."""

    axes: Collection[str]
    cases: Sequence[Case]
    python: str | None
    sets: Collection[str]
    base: Path

    def before_resolving(self, table: Mapping[str, list[str]]) -> dict[str, str]:
        """Rewrite the conditions of an `exclude` or a `when` in terms of axes and `case` only.

        Anything that is not an axis has one value in each case, so a condition on it only selects cases.
        """
        params = {name for case in self.cases for name in case.params}
        found = values.conditions(table, params, self.base)
        if not found:
            raise BadInput('It has no condition. Add one, such as torch = "<2.3".')
        self.check_names(found)
        fixed = {key: text for key, text in found.items() if key not in {*self.axes, *params, "case"}}
        if not fixed:
            return found
        cases = [case for case in self.cases if satisfies(case.name, found.get("case", case.name))]
        facts = {case.name: self._fixed(case) for case in cases}
        for key in fixed:
            self._check_fixed(key, facts, [*self.axes, *params])
        chosen = [
            name
            for name, known in facts.items()
            if holds(fixed, {key: known.get(key) or ABSENT for key in fixed})
        ]
        return {key: text for key, text in found.items() if key not in fixed} | {"case": "|".join(chosen)}

    def check_names(self, conditions: Mapping[str, str]) -> None:
        named: dict[str, Collection[str]] = {"case": [case.name for case in self.cases], "env": self.sets}
        for key in named.keys() & conditions.keys():
            for name in conditions[key].split("|"):
                if name not in named[key]:
                    raise BadInput(f"There is no {key} called {name}.{nearest(name, named[key])}")

    def _fixed(self, case: Case) -> dict[str, str | None]:
        """Return the versions that a case fixes. None stands for a version that only resolving will tell."""
        python = case.python or self.python
        facts = {"python": python if as_version(python or "") else None, "cuda": "default", "image": ABSENT}
        for line in case.requirements:
            if name := name_of(line):
                pins = [one.version for one in Requirement(line).specifier if one.operator == "=="]
                facts[name] = next(filter(as_version, pins), facts.get(name))
        return facts

    @staticmethod
    def _check_fixed(key: str, facts: Mapping[str, Mapping[str, str | None]], axes: Collection[str]) -> None:
        if not any(key in known for known in facts.values()):
            others = [*axes, *(name for known in facts.values() for name in known), "case"]
            raise BadInput(f"{key} is not an axis, and no case pins it.{nearest(key, others)}")
        for case, known in facts.items():
            if key in known and known[key] is None:
                fix = 'set python = "3.11"' if key == "python" else f"pin it as {key}==VERSION"
                raise BadInput(
                    f"The version of {key} in {case} is not known before it is resolved. "
                    f"Make {key} an axis, or {fix}."
                )
