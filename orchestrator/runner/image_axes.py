"""Turn the tags of an image repository into the values of an axis."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.catalog import references
from orchestrator.catalog.references import Reference
from orchestrator.catalog.registry import Repository
from orchestrator.model.cell import ABSENT
from orchestrator.model.errors import BadInput, Trouble, Unmet
from orchestrator.model.machine import is_image_file
from orchestrator.system import engine

_COMPARE = "Compare them with `firstbad run`, or find the package with `firstbad blame`."


def between(ends: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the images whose tags look like these ends, oldest first, and the value that each end means."""
    if any(map(is_image_file, ends)):
        return _files_between(ends), {}
    named = {end: references.parse(end) for end in ends if end.lower() != "latest"}
    if ABSENT in named or any(one.digest or not one.tag for one in named.values()):
        raise BadInput(f"Only tags have an order, so each end needs one, as in 24.01 or name:1.2. {_COMPARE}")
    if len({one.repository for one in named.values()}) > 1:
        raise BadInput(
            f"{' and '.join(named)} are in different repositories, so nothing lies between. {_COMPARE}"
        )
    repository = next(iter(named.values()), references.ngc())
    wanted = [one.tag for one in named.values() if one.tag != "latest"]
    listed = _built_here(repository, wanted) or _listed(repository)
    for tag in wanted:
        if tag not in listed:
            hint = references.nearest_tags(tag, listed) or " Check its spelling."
            raise BadInput(f"{repository.repository} has no tag {tag}.{hint}")
    tags = references.like(wanted, listed) if wanted else references.matching("", listed)
    if not tags:
        raise BadInput(
            f"The tags {' and '.join(wanted or ['of it'])} differ in more than their numbers. {_COMPARE}"
        )
    short = all(map(references.is_short, named))
    values = {tag: _value(repository, tag, short=short) for tag in tags}
    return tuple(values.values()), {end: values.get(one.tag, values[tags[-1]]) for end, one in named.items()}


def of_repository(name: str | None) -> dict[str, str]:
    """Return the images that a range can choose from, oldest first, each with its version.

    The name may end in a pattern for the tags.
    """
    repository = references.parse(name) if name else references.ngc()
    listed = _listed(repository)
    if not (tags := references.matching(repository.tag, listed)):
        example = next(
            (tag.replace(version, "*", 1) for tag in listed if (version := references.version_of(tag))), "*"
        )
        raise BadInput(
            f"No tag of {repository.repository} is {'like ' + repository.tag if repository.tag else 'a version'}. "
            f'Say how they are spelt, as in repository = "{repository.at(example)}".'
        )
    start = max(repository.tag.find("*"), 0)
    return {_value(repository, tag, short=not name): references.version_of(tag[start:]) for tag in tags}


def _files_between(ends: Sequence[str]) -> tuple[str, ...]:
    """Return the SIF files beside these ends whose names differ from theirs only in numbers, oldest first."""
    files = [Path(end) for end in ends if end.lower() != "latest"]
    if not all(is_image_file(file.name) and file.parent == files[0].parent for file in files):
        raise BadInput(
            f"Nothing lies between {' and '.join(ends)}: give two .sif files in one folder. {_COMPARE}"
        )
    for file in files:
        if not file.is_file():
            raise BadInput(f"There is no image called {file}.")
    names = references.like([file.name for file in files], (one.name for one in files[0].parent.iterdir()))
    if not names:
        raise BadInput(f"The names {' and '.join(ends)} differ in more than their numbers. {_COMPARE}")
    return tuple(str(files[0].parent / name) for name in names)


def _value(repository: Reference, tag: str, *, short: bool) -> str:
    brief = tag.removesuffix("-py3")
    return brief if short and references.is_short(brief) else str(repository.at(tag))


def _listed(repository: Reference) -> list[str]:
    try:
        return Repository(repository).tags()
    except Unmet as error:
        raise BadInput(str(error)) from None


def _built_here(repository: Reference, ends: Sequence[str]) -> list[str]:
    """Return the local Docker engine's tags, if the ends are the user's own builds that no registry has."""
    with suppress(Unmet, Trouble), engine.connected() as api:
        images = api.images(repository.repository)
        own = {
            name.rpartition(":")[2]
            for one in images
            if not one["RepoDigests"]
            for name in one["RepoTags"] or ()
        }
        if ends and own.issuperset(ends):
            names = (name.rpartition(":") for one in images for name in one["RepoTags"] or ())
            return [tag for name, _, tag in names if name == repository.repository]
    return []
