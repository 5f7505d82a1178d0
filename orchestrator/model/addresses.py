"""Taking logins out of the addresses in a text."""

import re


def without_credentials(text: str) -> str:
    """For what is stored or fetched: an HTTP address loses its login, and any other its password."""
    if "@" not in text:
        return text
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", re.sub(r"(https?://)[^/\s]*@", r"\1", text))


def redacted(text: str) -> str:
    """For quoting what a user wrote: an address of any scheme loses its login and its query."""
    text = re.sub(r"(?<=://)(?!git@[^/\s@]*/)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s#]*", r"\1", text)
