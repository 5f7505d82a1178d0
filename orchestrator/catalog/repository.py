"""Find a package's repository in its metadata, and the git tag of a release."""

import re
from collections.abc import Iterable
from email.parser import HeaderParser

from orchestrator.model.versions import as_version

_FORGE = re.compile(r"https?://(?:www\.)?((?:github\.com|codeberg\.org|bitbucket\.org)/[\w.-]+/[\w.-]+)")
_GITLAB = re.compile(r"https?://(gitlab\.[\w.]+(?:/\w[\w.-]*){2,}?)(?:/-/|/(?:issues|tree|blob)\b|/?$|[#?])")
_SOURCE = {"source", "sourcecode", "sources", "repository", "repo", "code", "git", "github", "gitlab"}
_FUNDING = re.compile(r"fund|sponsor|donat", re.IGNORECASE)
_TAG = re.compile(r"(.*?)(?<![\d.])(\d+(?:[._-]\d+)*(?:[._-]?[a-z]+\d*)*)")
_FILLER = {"v", "r", "rel", "release", "releases", "ver", "version", "tag"}


def repository_in(metadata: str) -> str | None:
    """Return the link that is labelled as the source, else any link to a well-known code host."""
    fields = HeaderParser().parsestr(metadata)
    links = [("homepage", link.strip()) for link in fields.get_all("Home-page", [])]
    for entry in fields.get_all("Project-URL", []):
        label, _, link = entry.partition(",")
        links.append((re.sub(r"[\W_]", "", label.lower()), link.strip().removeprefix("git+")))
    for label, link in sorted(links, key=lambda one: (one[0] not in _SOURCE, one[0] != "homepage")):
        if _FUNDING.search(label) or "/sponsors/" in link:
            continue
        if known := _FORGE.match(link) or _GITLAB.match(link):
            return f"https://{known[1].removesuffix('.git')}"
        if label in _SOURCE and re.match(r"(https?|file)://", link):
            return link
    return None


def tag_of(name: str, version: str, tags: Iterable[str], subdirectory: str = "") -> str | None:
    """Return a release's tag, such as `1.2`, `v1.2.0`, `REL_1_2`, `py-1.2` or `libs/core/v1.2`.

    The tag of another package in the same repository never matches.
    """
    own = _words(name) | _words(subdirectory) | {"py", "python"}
    wanted, ranked = as_version(version), []
    for tag in tags:
        # Digits in the package's own name, as in urllib3-2.0, are no part of the version.
        rest, named = re.subn("[-_.]".join(map(re.escape, name.split("-"))), "", tag.lower(), count=1)
        found = _TAG.fullmatch(rest)
        if found and wanted and as_version(re.sub(r"(?<=\d)[_-](?=\d)", ".", found[2])) == wanted:
            prefix = _words(found[1]) - _FILLER
            if prefix <= own:
                ranked.append((named, len(prefix), found[2] == version, tag))
    return max(ranked)[-1] if ranked else None


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
