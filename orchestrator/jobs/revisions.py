"""`firstbad blame` with a git revision as a side crosses the project's code with its packages."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.catalog.work_tree import DEEPEN, WorkTree
from orchestrator.investigate.code_or_packages import code_or_packages
from orchestrator.investigate.driver import drive
from orchestrator.investigate.locked import on_its_python
from orchestrator.investigate.revisions import Revisions
from orchestrator.investigate.sides import Side, sides
from orchestrator.jobs.searching import Answer, searching, stored_answer
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.machine import is_image_file
from orchestrator.report.findings.revisions import revisions_finding
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.settings import Settings
from orchestrator.spec.dates import read_date
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.text import exists
from orchestrator.store.store import Store
from orchestrator.system import folders
from orchestrator.system.watch import Watch


def commit_named(text: str, folder: Path, store: Path | None = None) -> str | None:
    """Return the commit that a side names. A text that can be a path, a date, an image or a probe's id is that."""
    tree = WorkTree.around(folder, Watch())
    is_image = ":" in text or is_image_file(text) or re.fullmatch(r"\d\d\.\d\d", text)
    if not tree or not text.isprintable() or not text.strip() or is_image or exists(Path(text)):
        return None
    is_id, refusal = bool(re.fullmatch(r"[0-9a-f]{4,12}", text)), None
    try:
        if read_date(text):
            return None
    except BadInput as error:
        refusal = error  # It may still be a tag, such as 2024-06.
    if is_id:
        with suppress(BadInput), Store(store, create=False) as opened:
            opened.find(text)
            return None
    commit = tree.history.resolve(text)
    if commit or (is_id and not tree.is_shallow):
        return commit
    advice = f" This clone is shallow, so it may lack that commit. {DEEPEN}" if tree.is_shallow else ""
    raise refusal or BadInput(
        f"There is no file or folder called {text}, and it is not a revision in {tree.top}, a date such as "
        f"2025-06-01, an image with its tag, or a probe's id.{advice or nearest(text, tree.names())}"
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
    with _opened(project, good, bad, held, settings or Settings(), flaky) as (revisions, both, commits):
        context = revisions.context
        answer = drive(context.runner, code_or_packages(revisions, *both, commits))
        return stored_answer(context, revisions_finding(answer, context.steps, (good, bad)))


def preview_revisions(
    project: OwnProject,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Preview:
    """Resolve both sides, and install nothing."""
    with _opened(project, good, bad, held, settings or Settings(), False) as (revisions, both, _):
        return preview(revisions.context.runner, [side.cell for side in both])


@contextmanager
def _opened(
    project: OwnProject, good: str, bad: str, held: Mapping[str, str] | None, settings: Settings, flaky: bool
) -> Iterator[tuple[Revisions, tuple[Side, Side], tuple[str | None, str | None]]]:
    project = replace(project, required=False)
    root, base = project.folder or project.given.root, Cell(project.unpinned, dict(held or {}))
    old, new = (commit_named(text, root, settings.store) for text in (good, bad))
    with folders.scratch() as scratch, searching(base, settings, flaky=flaky) as context:
        tree = WorkTree.around(root, context.runner.watch)
        if not tree:
            raise BadInput(f"{root} is not in a git repository, so it has no revisions.")
        base = on_its_python(context, base, project, project.locks)
        revisions = Revisions(context, base, project, tree, scratch)

        def side(text: str, commit: str | None, label: str) -> Side:
            if commit or text == "today":
                try:
                    found = revisions.side(commit, label)
                except BadInput as error:
                    copy = f"{scratch}/{commit}/{tree.top.name}/"
                    raise BadInput(str(error).replace(copy, f"{text}:")) from None
            else:
                # Any other side only lists packages, so it gets the code of the bad side.
                found = sides(context, revisions.code(new, label), text, text)[label == "bad"]
            for remark in found.remarks:
                context.tell(remark)
            return found

        both = side(good, old, "good"), side(bad, new, "bad")
        yield revisions, both, (old or new, new)
