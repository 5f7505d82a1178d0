"""How many versions does a bisection install? `python -m benchmarks.environments` counts them on real regressions.

Each is searched with the guess from its source and without, with one job and no search for the fix. These are the
project's regressions whose error is raised in Python code. It needs the real index, and one torch release.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

from orchestrator import Search, Settings, bisect, find_case

SCRIPTS = Path(__file__).parent.parent / "tests" / "real" / "scripts"
# The script, the package, its ends, the Python, other requirements, and the version that the search must name.
REGRESSIONS = [
    ("hub_cached_download", "huggingface-hub", "0.21.0", "0.28.1", "3.11", [], "0.26.0"),
    ("jinja2_escape", "jinja2", "2.11.0", "3.1.6", "3.11", ["markupsafe==2.0.1"], "3.1.0"),
    ("pandas_append_era", "pandas", "1.3.4", "2.2.3", "3.10", [], "2.0.0"),
    ("protobuf_reworded", "protobuf", "3.19.0", "6.33.0", "3.10", ["sentencepiece==0.1.96"], "4.21.0"),
    ("pydantic_literal_fixed", "pydantic", "1.10.15", "1.8", "3.9", ["typing-extensions==4.6.0"], "1.10.8"),
    ("pyyaml_load_loader", "pyyaml", "5.1", "6.0.3", "3.11", [], "6.0"),
    ("sklearn_two_windows", "scikit-learn", "1.5.0", "1.9.1", "3.11", [], "1.8.0"),
    ("vmap_mask", "transformers", "4.50.0", "4.57.1", "3.11", [], "4.54.1"),
    ("werkzeug_url_quote", "werkzeug", "2.0.0", "3.1.3", "3.11", [], "3.0.0"),
]


def installed(name, package, good, bad, python, needs, truth) -> int:
    script = SCRIPTS / f"{name}.py"
    case = replace(find_case(str(script) if script.exists() else name).needing(needs), python=python)
    with tempfile.TemporaryDirectory() as store:
        answer = bisect(
            case, package, good, bad, search=Search(fix=False), settings=Settings(store=Path(store), jobs=1)
        )
    named = answer.finding.first_bad or answer.finding.first_fixed
    if named != truth:
        raise SystemExit(f"{name}: the search named {named}, and not {truth}.")
    return len({probe.cell[package] for probe in answer.probes if package in probe.cell})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names, counts = parser.parse_args().names, []
    print("| regression | without the guess | with it |\n|---|---|---|")
    for row in (row for row in REGRESSIONS if not names or row[0] in names):
        with patch("orchestrator.questions.locate.releases.guess_for", return_value=None):
            plain = installed(*row)
        counts.append((plain, installed(*row)))
        print(f"| {row[1]} {row[-1]} | {plain} | {counts[-1][1]} |", flush=True)
    print("| median | {:g} | {:g} |".format(*map(median, zip(*counts, strict=True))))


if __name__ == "__main__":
    main()
