"""Read a freeze from a path or a text."""

import re
from dataclasses import replace
from pathlib import Path

from orchestrator.model.errors import BadInput, at
from orchestrator.spec.freezes.draft import Draft
from orchestrator.spec.freezes.folder import is_environment, read_folder
from orchestrator.spec.freezes.freeze import Asked, Freeze
from orchestrator.spec.freezes.markers import Markers
from orchestrator.spec.freezes.paste import read_paste, uncommented
from orchestrator.spec.notebook import is_notebook, printed_by
from orchestrator.spec.text import read_text


def read_freeze(path: Path, python: str | None = None, asked: Asked | None = None) -> Freeze:
    """Read a file, a pipe, or a venv or conda environment, named by its folder or its interpreter.

    Markers are decided for this platform and for `python`, else for the Python that the file states.
    """
    try:
        if (
            path.name.startswith("python")
            and path.parent.name == "bin"
            and is_environment(path.parent.parent)
        ):
            path = path.parent.parent
        if path.is_dir():
            draft = Draft(path, Markers())
            read_folder(path, draft)
            return draft.finish()
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be read: {error.strerror}.") from None
    text = read_text(path)
    with at(path):
        return parse_freeze(
            text, path.parent if path.is_file() else Path.cwd(), python, _is_for_pip(path), asked
        )


def _is_for_pip(path: Path) -> bool:
    is_named = re.search(r"require|(?<![a-z])reqs?(?![a-z])|constraints", path.stem.lower())
    suffix = path.suffix.lower()
    return suffix == ".in" or (suffix == ".txt" and bool(is_named or path.parent.name == "requirements"))


def parse_freeze(
    text: str, base: Path, python: str | None = None, for_pip: bool = False, asked: Asked | None = None
) -> Freeze:
    """Recognise a description by its content. Paths in it are relative to `base`.

    `for_pip` says that it is from a file with the name of a requirements file.
    """
    text = printed_by(text) if is_notebook(text) else text
    draft = Draft(base, Markers(python), asked or Asked(), is_requirements_file=for_pip)
    read_paste(text, draft)
    if not (draft.entries or draft.doubtful):
        # Only now, because a comment among live requirements is one that was taken out.
        draft = Draft(base, Markers(python))
        read_paste(uncommented(text), draft, names_count=False)
    if not (draft.entries or draft.doubtful):
        raise BadInput(
            "No package is listed in a form that firstbad knows. Give the output of pip freeze, pip list, "
            "conda list, conda env export or collect_env, the log of an install, a lock file, "
            "or a requirements file with a name like requirements.txt."
        )
    freeze = draft.finish()
    if freeze.assumed_python and freeze.python and not python:
        return parse_freeze(text, base, freeze.python, for_pip, asked)
    return freeze if freeze.format else replace(freeze, format="a list of versions")
