"""Reading examples and tables out of the pages under docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = DOCS / "reference"


def blocks(page, language):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (REFERENCE / page).read_text())
    assert found, f"{page} has no {language} example"
    return found


def section(page, title):
    return re.search(rf"(?ms)^#+ {title}\n(.*?)(?=^##+ |\Z)", (REFERENCE / page).read_text())[1]


def keys(text):
    """The words in backticks in the first column of its tables."""
    return set(re.findall(r"`([\w*]+)", "".join(re.findall(r"(?m)^\|[^|]*", text))))
