"""This estimates what each candidate of a bisection costs, so that the search can prefer cheap ones."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.envs.pool import single
from orchestrator.investigate.bisection import Bisection
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.model.size import MB
from orchestrator.model.versions import same_version
from orchestrator.runner.runner import REFUSALS
from orchestrator.search.plan import Ask

HEAVY = 100 * MB
COST_OF_DOWNLOAD, COST_OF_BUILD = 10.0, 4.0


class Costs:
    def __init__(self, inquiry: Inquiry, bisection: Bisection) -> None:
        self._runner, self._machine = inquiry.context.runner, inquiry.context.machine
        self._base, self._axis = bisection.base, bisection.axis
        self._likely = self._likely_stored(inquiry)
        self._missed: set[Ask] = set()
        self._costs: dict[int, float] = {}

    def cost(self, ask: Ask) -> float:
        if (ask.index, ask.repeat) in self._likely and ask not in self._missed:
            return 0.0
        return self._cost_of_running(ask.index)

    def is_heavy(self, index: int) -> bool:
        """Return whether this candidate is a big download that the host does not have yet."""
        return self._cost_of_running(index) >= COST_OF_DOWNLOAD

    def is_light(self, index: int) -> bool:
        """Return whether this candidate needs neither a big download nor a build."""
        return self._cost_of_running(index) < COST_OF_BUILD

    def update(self, ask: Ask, *, found: bool) -> None:
        """Note that a candidate has run, and so is downloaded; or that it was not in the store after all."""
        if found:
            self._costs.pop(ask.index, None)
        else:
            self._missed.add(ask)

    def _cost_of_running(self, index: int) -> float:
        if index not in self._costs:
            self._costs[index] = self._estimate(index)
        return self._costs[index]

    def _estimate(self, index: int) -> float:
        release = self._axis.releases.get(self._axis.values[index])
        python = self._base.values.get("python") or self._base.case.python
        if release is None or not python or not python[0].isdigit():
            return 1.0
        wheels = release.wheels(python, self._machine.platforms)
        if not wheels:
            return 1.0 if all(file.is_wheel for file in release.files) else COST_OF_BUILD
        size = wheels[0].size or (HEAVY if self._axis.name == "torch" else 0)
        if size < HEAVY:
            return 1.0
        with suppress(*REFUSALS):
            if not self._runner.fleet.missing(self._machine, single(self._axis.name, wheels[0], python)):
                return 1.0
        return COST_OF_DOWNLOAD

    def _likely_stored(self, inquiry: Inquiry) -> set[tuple[int, int]]:
        """Guess which runs are stored, without resolving. Each is checked against its lock before it counts."""
        name, base = self._axis.name, self._base
        others = {axis: value for axis, value in base.values.items() if axis != name}
        positions = {value: position for position, value in enumerate(self._axis.values)}
        cells = [base.at(name, value) for value in base.case.params.get(name, ())] or [base]
        likely = set()
        for cell in (replace(one, scope=scope) for one in cells for scope in inquiry.trial(one).scopes):
            for probe in self._runner.earlier(cell):
                values = (probe.lock.versions if probe.lock else {}) | probe.cell
                if values.get(name) in positions and all(
                    same_version(values.get(axis, value), value) for axis, value in others.items()
                ):
                    likely.add((positions[values[name]], probe.repeat))
        return likely
