"""In which module of a torch model do the values of two environments first part?"""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.investigate.comparer import Comparer
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.what_changed import class_changes
from orchestrator.model.finding import Change
from orchestrator.model.quantity import Parting, Quantity
from orchestrator.search.compare.parting import first_parting


def first_module(
    comparer: Comparer, pair: Sequence[TrialResult]
) -> Planning[tuple[Parting | None, tuple[Change, ...]]]:
    """Run the pair once more with each module's calls recorded. Return the place, and its code that changed."""
    context, (good, bad) = comparer.context, pair
    # Where runs of one environment differ, so would two records, in any module that draws random numbers.
    if comparer.noisy or not all(one.probe.lock and "torch" in one.probe.lock.versions for one in pair):
        return None, ()
    context.tell(Remark(Topic.RECORDING_MODULES))
    trials = [
        Trial(replace(one.cell, case=replace(one.cell.case, compare=Quantity("modules")))) for one in pair
    ]
    results = yield from context.run(trials, "modules")
    records = [one.text for result in results for one in result.observation.measurements]
    if len(records) < len(pair) or not (found := first_parting(*records)):
        return None, ()
    # If a module's class was exchanged or has not changed, then whatever built or called it has.
    sources = found.sources[len(found.parting.classes) > 1 :] if found.parting.how == "output" else []
    changes = (class_changes(context, (good.probe, bad.probe), *source) for source in sources)
    return found.parting, next(filter(None, changes), ())
