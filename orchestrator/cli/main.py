"""Start the `firstbad` command. The signals are taken over first, because imports are most of a short run."""

import signal
import sys


def main() -> None:
    # Until our handler is in place, Ctrl-C ends the process as SIGTERM does: without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from orchestrator.cli.stopping import interruptible

    sys.exit(interruptible(_run))


def _run() -> int:
    from orchestrator.cli.program import execute

    return execute()
