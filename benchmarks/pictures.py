"""Make `reports/` and the README's pictures from real runs.

    python -m benchmarks.pictures grid       # reports/cpu.*: over an hour of CPU, and 17 GB of downloads
    python -m benchmarks.pictures finding    # docs/finding.png: a few minutes, and 3 GB

Set FIRSTBAD_STORE to keep the runs, so that a second call reuses them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).parent.parent
SEARCH = (
    "bisect --json tests/real/scripts/gemma_gelu.py -p transformers --good 4.38.0 --bad 4.47.1 "
    "--with torch==2.2.2 --with numpy==1.26.4 --compare output"
)


def firstbad(words: str, *more: object) -> str:
    command = [sys.executable, "-m", "orchestrator", *words.split(), *map(str, more)]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def grid(page: Page, site: Path) -> None:
    firstbad("run matrix/cpu.toml")
    for kind, name in [("markdown", "cpu.md"), ("json", "cpu.json")]:
        (ROOT / "reports" / name).write_text(firstbad("report cpu --format", kind))
    firstbad("report cpu --out", site)
    page.goto((site / "index.html").as_uri())
    section = page.locator("section:has(> .key)")
    section.evaluate("section => section.style.cssText = 'padding: 16px; margin: 18px -16px 0'")
    section.screenshot(path=ROOT / "reports/cpu.png")


def finding(page: Page, site: Path) -> None:
    found = json.loads(firstbad(SEARCH))
    firstbad("report --out", site)
    page.goto((site / f"findings/{found['id']}.html").as_uri())
    page.screenshot(path=ROOT / "docs/finding.png")


def main() -> None:
    pictures = {"grid": grid, "finding": finding}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("picture", choices=pictures)
    draw = pictures[parser.parse_args().picture]
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        os.environ.setdefault("FIRSTBAD_STORE", f"{scratch}/store")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1000, "height": 1066}, device_scale_factor=1.5)
        draw(page, Path(scratch, "site"))


if __name__ == "__main__":
    main()
