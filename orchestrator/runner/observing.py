"""Read what a stored probe showed."""

from orchestrator.model.checks import Checks
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.probe.logs.builds import failed_build
from orchestrator.store.store import Store


def observation_of(store: Store, probe: Probe, *, just_ran: bool = False) -> Observation:
    """Return what a probe showed. A probe from before there was an agent has only its log to go by."""
    from orchestrator.probe.logs.checks import checks_in

    if probe.outcome is Outcome.UNINSTALLABLE:
        return Observation(probe.outcome, None, probe.reason, failed_build=failed_build(store.log(probe.id)))
    checks = store.checks(probe.id)
    if checks is None and not just_ran and probe.outcome.measured:
        checks = checks_in(store.log(probe.id))
    measurement = store.measurement(probe.id) if probe.launch and probe.launch.measure else None
    measurements = (measurement,) if measurement else ()
    return Observation(probe.outcome, probe.signature, probe.reason, checks or Checks(), None, measurements)
