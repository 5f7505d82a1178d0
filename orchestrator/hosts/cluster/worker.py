"""An ssh host or a queue's job runs this program. It is a Dask worker that exits when its client does."""

import argparse
import asyncio
import faulthandler
import fcntl
import gc
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    # Looking for cycles among freshly imported modules is a third of a worker's start.
    gc.set_threshold(50_000)

import dask
from distributed import Worker
from distributed.comm.addressing import get_address_host
from distributed.core import Status
from distributed.utils import get_ip

from orchestrator.hosts.cluster import bootstrap, connection, service

CLIENT_TIMEOUT = 120
"""The client counts as gone after this many seconds without an answer."""


class _DaskWorker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Start no HTTP server, because Dask's would answer anyone without a certificate."""


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("scheduler")
    parser.add_argument("--name", required=True)
    parser.add_argument(
        "--key", required=True, help="A file, or - for standard input, which is then a lifeline."
    )
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--contact", help="The address at which the scheduler finds us, through a tunnel.")
    # dask-jobqueue adds sizes, which are for work that runs inside the worker's own process.
    options, _ = parser.parse_known_args()
    logging.getLogger("distributed").setLevel(logging.ERROR)
    with suppress(OSError):  # a queue's worker is the user's own installation, and has no such file
        fcntl.flock(os.open(Path(sys.prefix, bootstrap.COMPLETE), os.O_RDONLY), fcntl.LOCK_SH)
    with dask.config.set(connection.SETTINGS):
        asyncio.run(_serve(options))


async def _serve(options: argparse.Namespace) -> None:
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    if options.key == "-":
        key = connection.key_from_line(sys.stdin.readline())
        threading.Thread(target=_when_input_ends, args=(loop, over), daemon=True).start()
    else:
        key = connection.key_from_line(Path(options.key).read_text())
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(number, over.set)
    worker = _DaskWorker(
        options.scheduler,
        name=options.name,
        security=connection.tls_security(key),
        protocol="tls",
        host=get_ip(get_address_host(options.scheduler)),  # type: ignore[no-untyped-call]
        port=options.port,
        contact_address=options.contact,
        nthreads=1024,  # a ceiling: the session's slots are the limit
        memory_limit=0,
        death_timeout=60,
        dashboard=False,
    )

    async def work() -> None:
        await worker
        nowhere = os.open(os.devnull, os.O_WRONLY)
        while worker.status not in (Status.closing, Status.closed):
            # A connection that drops with no word stays open for hours. This timer works even if Python hangs.
            faulthandler.dump_traceback_later(CLIENT_TIMEOUT, exit=True, file=nowhere)
            await worker.scheduler.echo(data=None)
            await asyncio.sleep(2)

    working = asyncio.create_task(work())
    await asyncio.wait([working, asyncio.create_task(over.wait())], return_when=asyncio.FIRST_COMPLETED)
    failure = working.exception() if working.done() else None
    service.close_all()
    if failure:
        sys.stderr.write(f"The worker could not reach the client at {options.scheduler}: {failure!r}\n")
    # Dask's own way out waits for a scheduler that may be gone.
    os._exit(bool(failure))


def _when_input_ends(loop: asyncio.AbstractEventLoop, over: asyncio.Event) -> None:
    sys.stdin.read()
    loop.call_soon_threadsafe(over.set)


if __name__ == "__main__":
    main()
