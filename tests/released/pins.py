"""Each folder here lists what one release offered, one fact a line. Never edit or regenerate those files.

Each test describes today's code in the same lines. A line may be added, but none may go.
`0.1.0` is the release at commit 2629378. The next had the same number, and its folder lists what it added.
"""

from pathlib import Path


def assert_kept(name, facts):
    files, today = sorted(Path(__file__).parent.glob(f"*/{name}.txt")), set(facts)
    assert files
    for file in files:
        released = file.read_text(encoding="utf-8").splitlines()
        lost = [fact for fact in released if fact not in today]
        assert released
        assert not lost, f"{file.parent.name} had these, and they have gone or changed:\n" + "\n".join(lost)
