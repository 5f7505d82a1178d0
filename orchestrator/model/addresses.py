"""Take logins and tokens out of the addresses in a text."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

_QUERY_OF_A_FILE = re.compile(r"""(https?://[^\s?"']+\.(?:whl|zip|tgz|tar\.\w+|metadata)\?)[^\s#"'`\\)]+""")
_LOGIN = re.compile(r"(?P<scheme>\w{1,15})://(?P<user>[^/\s:]*)(?::(?P<password>[^/\s]*))?@")


def passwords_in(texts: Mapping[str, str]) -> dict[str, str]:
    """Return the passwords of the addresses in some texts, named after them. A long user name is a token."""
    found = {}
    for name, text in texts.items():
        for number, login in enumerate(_LOGIN.finditer(text)):
            if login["password"]:
                found[f"{name}_password{number or ''}"] = login["password"]
            if "%" in (login["password"] or ""):
                found[f"{name}_unquoted{number or ''}"] = unquote(login["password"])
            if login["scheme"].startswith("http") and re.fullmatch(r"[\w-]{20,}", login["user"]):
                found[f"{name}_user{number or ''}"] = login["user"]
    return found


def without_credentials(text: str) -> str:
    """Prepare a text to be stored or fetched: an HTTP address loses its login, and any other its password."""
    if "@" not in text:
        return text
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", re.sub(r"(https?://)[^/\s]*@", r"\1", text))


def has_tokens(content: bytes) -> bool:
    """Return whether a listing or a lock has a package file's address with a query."""
    return b"?" in content and bool(re.search(rb"\.(?:whl|zip|tgz|tar\.\w+|metadata)\?[\w%]", content))


def with_login(url: str, user: str, password: str) -> str:
    if not (user or password) or not url.startswith("http"):
        return url
    parts = urlsplit(without_credentials(url))
    return parts._replace(netloc=f"{quote(user, safe='')}:{quote(password, safe='')}@{parts.netloc}").geturl()


def without_tokens(text: str) -> str:
    """Empty the query of each package file's address in a text. The `?` stays, to show that there was one."""
    return _QUERY_OF_A_FILE.sub(r"\1", text) if "?" in text else text


def public(text: str) -> str:
    """Prepare a text to be stored or shown: its addresses lose their logins and their files' tokens."""
    return without_tokens(without_credentials(text))


def without_query(url: str) -> str:
    """Empty the query of one address, whatever it names."""
    return re.sub(r"\?[^#]*", "?", url, count=1) if url.startswith("http") else url


def redacted(text: str) -> str:
    """Prepare what a user wrote to be quoted: an address of any scheme loses its login and its query."""
    text = re.sub(r"(?<=://)(?!git@[^/\s@]*/)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s#]*", r"\1", text)
