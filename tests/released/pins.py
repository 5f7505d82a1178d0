"""The files in `0.1.0` list what that release offered, one fact a line. Never edit or regenerate them.

Each test here describes today's code in the same lines. A line may be added, but none may go.
"""

from pathlib import Path

RELEASE = Path(__file__).with_name("0.1.0")


def assert_kept(name, facts):
    released = (RELEASE / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    today = set(facts)
    lost = [fact for fact in released if fact not in today]
    assert released
    assert not lost, "Release 0.1.0 had these, and they have gone or changed:\n" + "\n".join(lost)
