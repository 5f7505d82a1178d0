"""`firstbad blame`: the packages or the commits that broke a case, from a good and a bad side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.api.asking import Answer, Job, Own, Request, answer
from orchestrator.catalog.work_tree import WorkTree
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.questions.blame import blame_question
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.core.pipeline import Question
from orchestrator.questions.revisions import CodeOrPackages
from orchestrator.questions.sides.checkouts import Checkouts
from orchestrator.questions.sides.locks import on_its_python
from orchestrator.questions.sides.rebuild import rebuild
from orchestrator.questions.sides.side import Side, read_side
from orchestrator.runner.settings import Settings
from orchestrator.spec.own_project import OwnProject
from orchestrator.store.store import Store
from orchestrator.system.watch import Watch


def blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    flaky: bool = False,
) -> Answer:
    """Name the culprits of each failure that the bad side has and the good side does not.

    Each side is a date, pins, the path of a freeze, a lock or an environment, an image, or a probe's id.
    """
    sides = read_sides(good, bad, case.root, settings)
    return answer(
        blame_request(OwnProject(case) if has_revision(sides) else case, sides, held or {}, flaky), settings
    )


def blame_revisions(
    project: OwnProject,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    flaky: bool = False,
) -> Answer:
    """Say whether the code or the packages broke it since a revision, and name the commit or the package.

    `today` is the work tree with its lock. The other side may also be anything that `blame` takes.
    """
    sides = read_sides(good, bad, project.folder or project.given.root, settings)
    return answer(blame_request(project, sides, held or {}, flaky), settings)


def read_sides(good: str, bad: str, folder: Path, settings: Settings | None = None) -> tuple[Side, Side]:
    """Read both sides. A revision is one of the repository around `folder`."""

    def find(prefix: str) -> Probe | Finding:
        try:
            store = Store(settings.store if settings else None, create=False)
        except BadInput as error:
            raise BadInput(f"{prefix} looks like the id of a probe. {error}") from None
        with store:
            return store.find(prefix)

    tree = WorkTree.around(folder, Watch())
    return read_side(good, tree, find), read_side(bad, tree, find)


def has_revision(sides: Sequence[Side]) -> bool:
    return any(side.commit for side in sides)


def blame_request(
    subject: Case | OwnProject, sides: tuple[Side, Side], held: Mapping[str, str], flaky: bool
) -> Request[Investigation]:
    """Read the sides. With a project, one may be a revision, and `today` is the work tree with its lock."""
    names = sides[0].text, sides[1].text
    if isinstance(subject, Case):

        def prepare(job: Job, base: Cell) -> Question[Investigation]:
            return blame_question(job.context, *rebuild(job.context, base, *sides))

        return Request(Cell(subject, dict(held)), prepare, flaky=flaky, sides=names, should_pass=True)
    project = replace(subject, required=False)

    def prepare_revisions(job: Job, base: Cell) -> Question[Investigation]:
        context, runner, root = job.context, job.runner, project.folder or project.given.root
        if not (tree := WorkTree.around(root, runner.watch)):
            raise BadInput(f"{root} is not in a git repository, so it has no revisions.")
        base = on_its_python(context, base, project, project.locks)
        ours = [runner.store.folder.resolve(), runner.cache.folder]
        checkouts = Checkouts(context, base, project, tree, job.scratch, ours)
        commits = sides[0].commit or sides[1].commit, sides[1].commit
        return blame_question(context, *checkouts.sides(*sides), CodeOrPackages(checkouts, commits, names))

    own = Own(project, lambda project: blame_request(project, sides, held, flaky), is_exact=True)
    base = Cell(project.unpinned, dict(held))
    return Request(base, prepare_revisions, flaky=flaky, sides=names, should_pass=True, own=own)
