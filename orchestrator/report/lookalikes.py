"""Find what looks like a secret, by its form or by its name, where nobody has said that it is one."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence

from orchestrator.model.secrets import Span, is_common
from orchestrator.report.literals import HIDDEN, Literal

SECRET_VARIABLE = re.compile(
    r"(?!.*_(FILE|PATH|DIR|SOCK|VERSION)$).*"
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|(TOKEN|APIKEY)(?![A-Z])|_PWD$"
    r"|(?<![A-Z])(KEY|PASS|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|WEBHOOK)(?![A-Z]))",
    re.IGNORECASE,
)
# Narrower, because ML code is full of `pad_token=` and `key=`.
_SECRET_WORD = re.compile(
    r"(.*[-_.])?(password|passwd|passphrase|secret|apikey|cookie"
    r"|(api|access|secret|private|account)[-_]?key|(api|access|auth|refresh|session|hf|hub|github)[-_]?token)",
    re.IGNORECASE,
)
_NO_SECRET = frozenset({"", "true", "false", "none", "null"})
_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?:(?!-----)[\s\S])*+-----END [A-Z ]*PRIVATE KEY-----|(?:\s+[\w+/=]{16,})+)"
    r"|(?<![\w-])(?:(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
    r"|(?:glpat|nvapi|sk|xox[a-z])-[\w-]{20,}|pypi-Ag[\w-]{20,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_HEADER = re.compile(
    r"""(?i)(?:\bauthorization["']?\]?\s*[:=]\s*(?:[bf]?["'])?(?:\w+ )?+|\bbearer (?=\S{16}))"""
    r"""([\w.~+/=-]++)(?![{(\["']\w)"""
)
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})(?P<closed>\\?["']\]?)?"""
    r"(?=(?P<sign>: (?:str|bytes) = |[ \t]*(?:[=:?]=|[=:])[ \t]*|, ?| ))"
)
_VALUE = re.compile(
    r"""(?:\(\s{0,80})?(?:[rRbBuUfF]{1,2}(?=["']))?(?P<quote>\"\"\"|'''|\\?["'])"""
    r"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n\\]))*+)(?P=quote)"""
    r"""|["']?(?P<bare>[^\s"'=]\S{0,4000})"""
)
_CODE = re.compile(r"[a-z_][a-z_.]+[(\[]|\$[({]|\$(?:[A-Z_]+|[a-z_]+)\b|%[s(]|\{[a-z_.A-Z]*[}(\[]|\[secret\b")
_NO_VALUE = re.compile(r"[A-Z]+(_[A-Z]+)+|<.*>|\[.*\]|\{\w*\}|%(\(\w+\))?s|\$\w+|\$[({].*|--?[a-z][a-z-]*")
_WORDS = re.compile(r"(?:[A-Za-z][a-z]*+\d{0,3}+(?![^\W_])|[\W_]|\d{1,4}+(?![^\W_]))*+")
_LOGIN = re.compile(r"""://(?:[^\s/:@"']*:(?!\d+/)((?:(?!://)[^\s@"<>])++(?:@[^\s@/"']+)*)|([\w-]{20,}))@""")
_PARAMETER = re.compile(
    r"""(?i)[?&](?:[\w-]*(?:token|signature|credential|password|secret)|sig|(?:api_?)?key)=([^\s&#"'\\]+)"""
)


def in_text(text: str, declared: Collection[str]) -> Iterator[Span]:
    yield from (Span(*found.span(), HIDDEN) for found in _TOKEN.finditer(text))
    yield from (Span(*found.span(1), HIDDEN) for found in _HEADER.finditer(text))
    for named, value in _assignments(text, declared):
        if "," not in named["sign"] and not (value["bare"] and _CODE.match(value["bare"])):
            yield _span(value)


def in_code(text: str, places: Sequence[Literal], declared: Collection[str], language: str) -> Iterator[Span]:
    """Ask for more proof than in other text, as code that loses a harmless literal no longer does what it did."""
    yield from (Span(*found.span(), HIDDEN) for found in _TOKEN.finditer(text))
    for pattern in (_HEADER, _LOGIN, _PARAMETER):
        for found in pattern.finditer(text):
            value = found[found.lastindex or 0]
            if not _NO_VALUE.fullmatch(value) and (pattern is _LOGIN or _is_random(value)):
                yield Span(*found.span(found.lastindex or 0), HIDDEN)
    starts = [place.start for place in places]
    for named, value in _assignments(text, declared):
        span = _span(value)
        number = bisect_right(starts, span.start) - 1
        place = places[number] if number >= 0 else None
        if not place or span.start >= place.end or place.kind == "number":
            continue
        is_own_literal = span.start == place.start and value["bare"] is None
        if value["bare"]:
            # A quote before it closes the name, as in `"key="+key`.
            if value.start() != span.start or _CODE.match(value["bare"]):
                continue
            span = span._replace(end=min(span.end, place.end))
        literal = text[span.start : span.end]
        is_certain = named["name"] in declared or _SECRET_WORD.fullmatch(named["name"].lstrip("-"))
        if "," in named["sign"]:
            is_set = is_own_literal and (named["name"].isupper() or named["name"].startswith("--"))
        else:
            is_set = is_own_literal or "=" in named["sign"] or (language != "python" and named["sign"] == " ")
        if not _NO_VALUE.fullmatch(literal) and ((is_certain and is_set) or _is_random(literal)):
            yield span


def _assignments(text: str, declared: Collection[str]) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    for named in _NAMED.finditer(text):
        if _names_secret(named, declared):
            value = _VALUE.match(text, named.end("sign"))
            if value and value[0].strip("\"',;:()[]{}").lower() not in _NO_SECRET:
                yield named, value


def _names_secret(named: re.Match[str], declared: Collection[str]) -> bool:
    name, sign = named["name"], named["sign"]
    if (sign == " " and not name.startswith("--")) or ("," in sign and not named["closed"]):
        return False
    word = name.lstrip("-")
    if name in declared or word.lower() == "token" or _SECRET_WORD.fullmatch(word):
        return True
    # `PASS: test_x` is a test harness speaking.
    is_variable = name.isupper() and (name != "PASS" or "=" in sign)
    return is_variable and bool(SECRET_VARIABLE.match(name))


def _span(value: re.Match[str]) -> Span:
    if value["bare"] is None:
        return Span(*value.span("quoted"), HIDDEN)
    start = value.start("bare")
    return Span(start, start + len(value["bare"].rstrip("\"'`,;)]}") or value["bare"]), HIDDEN)


def _is_random(value: str) -> bool:
    return not is_common(value) and not _WORDS.fullmatch(value)
