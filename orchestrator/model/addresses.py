"""Take logins and tokens out of the addresses in a text."""

import re

_QUERY_OF_A_FILE = re.compile(r"""(https?://[^\s?"']+\.(?:whl|zip|tgz|tar\.\w+|metadata)\?)[^\s#"'`\\)]+""")


def without_credentials(text: str) -> str:
    """Prepare a text to be stored or fetched: an HTTP address loses its login, and any other its password."""
    if "@" not in text:
        return text
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", re.sub(r"(https?://)[^/\s]*@", r"\1", text))


def without_tokens(text: str) -> str:
    """Empty the query of each package file's address in a text. The `?` stays, to show that there was one."""
    return _QUERY_OF_A_FILE.sub(r"\1", text) if "?" in text else text


def without_query(url: str) -> str:
    """Empty the query of one address, whatever it names."""
    return re.sub(r"\?[^#]*", "?", url, count=1) if url.startswith("http") else url


def redacted(text: str) -> str:
    """Prepare what a user wrote to be quoted: an address of any scheme loses its login and its query."""
    text = re.sub(r"(?<=://)(?!git@[^/\s@]*/)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s#]*", r"\1", text)
