"""Find which versions an issue says fail, and which it says work."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.errors import BadInput
from orchestrator.model.versions import as_version
from orchestrator.spec.freezes.reading import parse_freeze
from orchestrator.spec.issues.passages import PROMPT, Passage
from orchestrator.spec.issues.script import ALIASES
from orchestrator.spec.well_known import WELL_KNOWN

FEW = 4
"""More versions than these are a listing of an environment, and say nothing of what the script needs."""

_LONGEST_LINE = 2000
_SPELLINGS = {"pytorch": "torch", "transformer": "transformers", "cpython": "python", "python3": "python"}
_NUMBER = r"\d{1,4}(?:(?:\.\d{1,9}){1,3}(?:\.?(?:a|b|rc|post|dev)\d{1,9})*(?:\.[x*])?|\.[x*])"
_VERSION = re.compile(
    rf"(?<![\d./-])(?P<version>{_NUMBER})(?:\+[\w.]+)?"
    r"(?![\w%]|\.\d| ?(?:[kmg]i?b|[mn]?s|sec\w*|min\w*|hours?|times)\b)",
    re.IGNORECASE,
)
_NAME_BEFORE = re.compile(
    r"(?<![\w./-])(?P<name>[A-Za-z][\w.-]*?)(?:\[[\w,-]+\])?(?:\.?_*version_*)?"
    r"(?>[\s:=|@(,'\"-]|[<>]=|\([^()]*\)|\b(?:versions?|ver|release|is|was|v)\b)*+v?$",
    re.IGNORECASE,
)
_LINKS = "a an and as at by for from in is of on or since than the to under until use using was with"
_LINK_BEFORE = re.compile(
    rf"(?i)(?:^|[,(>→#[]|\b(?:{_LINKS.replace(' ', '|')}|versions?|release|tested|tried|works|fails))[\s:=]*v?$"
)
_RANGE_BEFORE = re.compile(r"(?i)(?:<|(?<!-)>|[!~]=|\b(?:before|below|prior to|than)) *(?:\w+ )?v?$")
_BOUND_BEFORE = re.compile(r"[<>]= *v?$")
_SYSTEM = re.compile(
    r"(?i)\b(?:ubuntu|debian|fedora|centos|rhel|alpine|linux|windows|mac ?os|os ?x|cuda|gcc)"
)
_NOT = r"(?:\bnot|n['’]?t|\bno longer|\bnever|\bstop(?:s|ped)|\bwithout|\bno)"
_CUE = re.compile(
    rf"(?P<works>{_NOT} (?:\w+ ){{0,2}}?"
    r"(?:error|exception|issue|problem|fail|crash|happen|occur|raise|reproduc|affect)\w*"
    r"|\b(?:error|issue|problem|bug|crash) (?:goes away|went away|disappear|is gone)\w*"
    r"|\b(?:work(?:s|ed|ing)|used to work|fine|ok(?:ay)?|good|pass(?:es|ed|ing)|succe(?:ed|ssfully r)\w*"
    r"|runs? successfully|downgrad\w+|pinning|revert\w*|roll\w* back|(?:fix|(?:re)?solv)e[sd] (?:it|th\w+)(?: \w+)?)\b)"
    rf"|(?P<fails>{_NOT} (?:\w+ )?(?:work|run|pass)\w*"
    r"|\b(?:fail\w*|br(?:eak|oke)\w*|crash\w*|\w*error\w*|\w*exception|raise[sd]|throws?"
    r"|regress\w*|bad|bug|since|happens|occurs)\b)",
    re.IGNORECASE,
)
_NO_CLAIM = re.compile(
    rf"(?i)\b(?:will|deprecated|requires|(?:fixed|removed|added) in)\b|Warning:|{_NOT} (?:help|fix|solve)"
    r"|An enhanced Interactive|You are using pip"
)
_CLAUSE_END = re.compile(r"(?i); |, and |, (?=not )|\b(?=but\b|however\b|whereas\b|while\b)")
_OWN_VERSION = re.compile(r"(?i) (?:\w+ )?(?:on|with|in|under) [a-z][\w-]*[ =]+v?\d")
_OPPOSITE = re.compile(r"(?i)(?:but )?not ")
_MOVE = re.compile(r"(?i) *(?:to|-+>|→) *(?:[\w-]+[ =]+)?v?")
_PIP_INSTALL = re.compile(r"\W*(?:python3? -m |uv )?(?:pip3? install|add) ")
_PYTHON = re.compile(r"3\.(?:[5-9]|[12]\d)(?:\.\d+)?")
_PYTHON_FOLDER = re.compile(r"(?i)[/\\]python(3)\.?(\d\d?)[/\\]")


class Source(IntEnum):
    """Where a version was read. A higher one is likelier to be what the reporter had."""

    PATH = 0
    CAPTION = 1
    """Over a block that shows no error."""
    UNNAMED = 2
    MENTION = 3
    STATEMENT = 4
    LIST = 5


@dataclass(frozen=True)
class Claim:
    name: str
    """Empty if the text leaves the package to be understood."""
    version: str
    """It may end in `.*`."""
    works: bool
    source: Source
    is_judged: bool = False
    """Whether the text says that it works or fails. Otherwise it is only taken to fail."""

    @property
    def order(self) -> Version:
        return as_version(self.version.removesuffix(".*")) or Version("0")


@dataclass(frozen=True)
class Versions:
    """Versions by package. Either side may have `python`."""

    failed: dict[str, str]
    worked: dict[str, str]


def listed_claims(passages: Iterable[Passage]) -> Iterator[Claim]:
    """Yield the versions in lists. Nothing else is taken from them, such as an index or an address."""
    for label, lines in (part for passage in passages for part in _labelled(passage)):
        # A command may be the way out, so it is read as prose is.
        listed = (line for line in lines if not (PROMPT.match(line) or _PIP_INSTALL.match(line)))
        if not _VERSION.search(text := "\n".join(listed)):
            continue
        # What the reader refuses is left to be read as prose.
        with suppress(BadInput):
            freeze = parse_freeze(re.sub(r"(?m)^\s*(?:-[rce]|--)\S* .*", "", text), Path("/dev/null"))
            python = {"python": freeze.python} if freeze.python else {}
            for name, version in (freeze.local | freeze.pins | python).items():
                yield Claim(name, version, _works(label), Source.LIST)


def stated_claims(passages: Iterable[Passage], names: Mapping[str, str]) -> Iterator[Claim]:
    """Yield the versions in prose and comments. `names` has the issue's own packages, by each word for one.

    Any other well-known package counts only right before its version, since many are ordinary words.
    """
    aliases = {alias: module.partition(".")[0] for alias, module in ALIASES.items()}
    names = {"python": "python", **aliases, **_SPELLINGS, **names}
    for passage in passages:
        for label, lines in _labelled(passage):
            # A form has its answer below the question, as a session and `pip show` do.
            text = re.sub(r"(?m)^Name: (\S+)\nVersion:", r"\1", "\n".join(lines))
            text = re.sub(r"(?im)(version[^\n]{0,40})\n\s*+(?:Out\[\d+\]: )?(?=['`v]*\d\S*$)", r"\1: ", text)
            for line in filter(_VERSION.search, text.split("\n")):
                is_code = PROMPT.match(line) or re.match(r"\s*[\w.]+(?:\(| = |\[.*\] = )", line)
                line = line.partition("#")[2] if is_code and "__version__" not in line else line
                line = re.sub(r"\w+://\S+|`|(?<!\.)\*", "", line[:_LONGEST_LINE])
                for sentence in re.split(r"(?<=[.!?]) +", line):
                    yield from _in_sentence(sentence, names, _works(label))
        yield from _in_caption(passage, names)
        if folder := _PYTHON_FOLDER.search(passage.text):
            yield Claim("python", f"{folder[1]}.{folder[2]}", False, Source.PATH)


def installed_by(passages: Iterable[Passage]) -> Iterator[tuple[str, str]]:
    """Yield the name and the extras of what `pip install` lines in fences ask for."""
    for passage in passages:
        for line in passage.lines if passage.language is not None else ():
            if (command := _PIP_INSTALL.match(line)) and not re.search(
                r" -(?:[rceift]|-\S*(?:url|link))", line
            ):
                for word in re.split("[#&;|]", line[command.end() :])[0].split():
                    if found := re.fullmatch(
                        r"""["']?([A-Za-z][\w-]*)(\[[\w,-]+\])?(?:[=<>~]\S+|["'])?""", word
                    ):
                        yield canonicalize_name(found[1]), found[2] or ""


def settle(claims: Sequence[Claim], suspects: Sequence[str]) -> Iterator[Versions]:
    """Yield the ways to read the claims, likeliest first. `suspects` has the likeliest subject first."""
    named = _named(claims, suspects)
    yield (likeliest := _settled(named))
    for suspect in suspects[1:FEW]:
        yield _settled(_named(claims, [suspect]))
    for claim in sorted(named, key=lambda claim: claim.order, reverse=True):
        if not claim.works and claim.version != likeliest.failed.get(claim.name):
            yield replace(likeliest, failed=likeliest.failed | {claim.name: claim.version})


def _named(claims: Sequence[Claim], suspects: Sequence[str]) -> list[Claim]:
    """Give each bare number to a package that has such numbers, or else to the first suspect."""
    stated = {claim.name: claim.order for claim in reversed(claims) if claim.name and not claim.works}
    is_listing = len(stated) > FEW
    same = {claim.order: claim.name for claim in claims if claim.name and claim.source is not Source.LIST}
    owners = [name for name in (*suspects, *(() if is_listing else stated)) if name in stated]

    def subject(claim: Claim) -> str:
        near = (name for name in owners if stated[name].major - claim.order.major in (0, 1))
        if "python" in owners and not _PYTHON.fullmatch(claim.version):
            near = (name for name in near if name != "python")
        return claim.name or same.get(claim.order) or next(near, "") or next(iter(suspects), "")

    return [replace(claim, name=name) for claim in claims if (name := subject(claim))]


def _settled(claims: Sequence[Claim]) -> Versions:
    good = {(claim.name, claim.order) for claim in claims if claim.works}
    failing = [claim for claim in claims if not claim.works]
    newest = {claim.name: claim.order for claim in sorted(failing, key=lambda claim: claim.order)}

    def doubt(claim: Claim) -> tuple[int, bool, bool]:
        is_older = claim.name != "python" and claim.order < newest[claim.name]
        return -claim.source, not claim.is_judged, is_older and not claim.is_judged

    failed: dict[str, Claim] = {}
    for claim in sorted(failing, key=doubt):
        # Some list their versions after they have gone back to those that work.
        if claim.is_judged or (claim.name, claim.order) not in good or claim.order == newest[claim.name]:
            failed.setdefault(claim.name, claim)
    bad = {(claim.name, claim.order) for claim in failing if claim.is_judged}
    worked = {
        claim.name: claim.version
        for claim in sorted(claims, key=lambda claim: claim.order)
        if (claim.works or claim.source is Source.CAPTION) and (claim.name, claim.order) not in bad
        if claim.name not in failed or claim.order < failed[claim.name].order
    }
    return Versions(
        {name: claim.version for name, claim in sorted(failed.items())}, dict(sorted(worked.items()))
    )


def _labelled(passage: Passage) -> Iterator[tuple[str, list[str]]]:
    """Split a passage at lines such as "It works with:", and yield each part with the line that is over it."""
    label = passage.lead if _is_label(passage.lead) else passage.heading
    lines: list[str] = []
    for line in passage.lines:
        if _is_label(line):
            yield label, lines
            label, lines = line, []
        lines.append(line)
    yield label, lines


def _is_label(line: str) -> bool:
    if re.fullmatch(r"\*\*[^*]+\*\*:?\s*", line) and not _VERSION.search(line):
        return True
    is_title = re.search(r":\W*$|^\s*(?:#|\*\*)", line) or len(line.split()) <= 3
    return bool(is_title and not _VERSION.search(line) and (_CUE.search(line) or line.endswith(":")))


def _works(label: str) -> bool:
    cues = [cue.lastgroup for cue in _CUE.finditer(label)]
    return cues[-1:] == ["works"] and not re.search(r"(?i)working example|working dir|expected", label)


def _in_caption(block: Passage, names: Mapping[str, str]) -> Iterator[Claim]:
    """Yield the version of a line such as "With 1.2:", which fails if the block below it shows an error."""
    caption = block.lead[:_LONGEST_LINE]
    versions = list(_VERSION.finditer(caption))
    if len(versions) != 1 or len(caption.split()) > 5:
        return
    if not any(pattern.search(caption) for pattern in (_CUE, _SYSTEM, _NO_CLAIM)):
        beside = _NAME_BEFORE.search(caption.replace("`", "").partition(versions[0][0])[0])
        word = canonicalize_name(beside["name"]) if beside else ""
        name = word if word in WELL_KNOWN else _last_name(caption, names)
        source = Source.CAPTION if not block.shows_error else Source.STATEMENT if name else Source.UNNAMED
        yield from _claim(name, versions[0], False, source, block.shows_error)


def _last_name(text: str, names: Mapping[str, str]) -> str:
    words = map(canonicalize_name, reversed(re.findall(r"(?<![\w.])[A-Za-z][\w-]*", text)))
    return next((names[word] for word in words if word in names), "")


def _claim(name: str, found: re.Match[str], works: bool, source: Source, is_judged: bool) -> Iterator[Claim]:
    version = re.sub(r"\.[xX]$", ".*", found["version"])
    if name != "python" or _PYTHON.fullmatch(version):
        yield Claim(name, version, works, source, is_judged)


def _in_sentence(sentence: str, names: Mapping[str, str], by_label: bool) -> Iterator[Claim]:
    subject, works = "", by_label
    for clause in _CLAUSE_END.split(sentence) if _VERSION.search(sentence) else ():
        if _NO_CLAIM.search(clause):
            continue
        cues, versions, read = list(_CUE.finditer(clause)), list(_VERSION.finditer(clause)), 0
        moves, works = _moves(clause, versions), cues[-1].lastgroup == "works" if cues else works
        if not cues and _OPPOSITE.match(clause):
            moves = dict.fromkeys((found.start() for found in versions), not works)
        # In "using a 1.0, it passes with b 2.0", the first version is that of both sides.
        start = cues[0].start() if cues and _OWN_VERSION.match(clause, cues[0].end()) else 0
        judged = [found for found in versions if cues and found.start() >= start]
        for found in versions:
            before = clause[max(read, found.start() - 80) : found.start()]
            subject = _last_name(clause[read : found.start()], names) or subject
            beside, read = _NAME_BEFORE.search(before), found.end()
            word = canonicalize_name(beside["name"]) if beside else ""
            name = names.get(word, word if word in WELL_KNOWN else None)
            is_judged = found in judged or found.start() in moves
            is_implied = (is_judged or re.search(r"(?i)version\W*$|version.*: $", before)) and (
                _LINK_BEFORE.search(before) or (before.endswith(": ") and "version" in before.lower())
            )
            is_others = beside and not subject and re.search(r"(?i)^\W*[\w.-]+ version", before) and not cues
            is_range = _RANGE_BEFORE.search(before) or (_BOUND_BEFORE.search(before) and not is_judged)
            if is_range or not (name or (is_implied and not is_others)):
                continue
            subject = name or subject
            source = Source.UNNAMED if not subject else Source.STATEMENT if is_judged else Source.MENTION
            works = moves.get(found.start(), _cue_of(found, judged[0], cues) if found in judged else by_label)
            yield from _claim(subject, found, works, source, is_judged)


def _moves(clause: str, versions: Sequence[re.Match[str]]) -> dict[int, bool]:
    """Return whether each version works, by its place, for pairs like "from 1.2 to 1.3": the older one does."""
    moves: dict[int, bool] = {}
    for first, second in pairwise(versions):
        is_move = re.search(r"(?i)grad|updat|bump|mov|switch|went|going|->|→", clause)
        if is_move and _MOVE.fullmatch(clause, first.end(), second.start()):
            older, newer = sorted(
                (first, second), key=lambda found: [*map(int, re.findall(r"\d+", found[0]))]
            )
            moves |= {older.start(): True, newer.start(): False}
    return moves


def _cue_of(version: re.Match[str], first: re.Match[str], cues: Sequence[re.Match[str]]) -> bool:
    """Return whether a version works, by the word before it; or after it, in a clause that leads with a version."""
    earlier = [cue for cue in cues if cue.start() < version.start()]
    later = cues[len(earlier) :]
    is_subject = later and re.fullmatch(r" (?:is|was) ", version.string[version.end() : later[0].start()])
    cue = later[0] if later and (is_subject or first.start() < cues[0].start()) else earlier[-1]
    return cue.lastgroup == "works"
