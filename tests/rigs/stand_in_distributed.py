"""As much of `torch.distributed` as two ranks need, with gloo's words. Run as a script, it is their launcher."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

_GLOO = "[/pytorch/third_party/gloo/gloo/transport/tcp/{}] {}"
_peers = []


def init_process_group(timeout=None):
    _peers.append(socket.socket(fileno=int(os.environ["PEER"])))
    barrier()
    _peers[0].settimeout(timeout)


def destroy_process_group():
    _peers[0].close()


def barrier():
    _exchange(b"b")


def all_reduce():
    _exchange(b"r")


def _exchange(operation):
    try:
        _peers[0].send(operation)
        while (answer := _peers[0].recv(1)) not in (operation, b""):
            pass
    except TimeoutError:
        words = "Timed out waiting 200ms for recv operation to complete"
        raise RuntimeError(_GLOO.format("unbound_buffer.cc:78", words)) from None
    except OSError:
        answer = b""
    if not answer:
        raise RuntimeError(_GLOO.format("pair.cc:547", "Connection closed by peer [127.0.0.1]:9605"))


def _launch(command):
    """Wait for rank 0, end rank 1, and report rank 0: the worst way for torchrun's race to go."""
    ranks = []
    for rank, end in enumerate(socket.socketpair()):
        variables = {**os.environ, "RANK": str(rank), "PEER": str(end.fileno())}
        with end:
            ranks.append(
                subprocess.Popen(command, env=variables, pass_fds=[end.fileno()], start_new_session=True)
            )
    code = ranks[0].wait()
    if code:
        with suppress(subprocess.TimeoutExpired):
            ranks[1].wait(0.5)
        ranks[1].terminate()
    code = code or ranks[1].wait()
    ranks[1].wait()
    if code:
        sys.exit(
            f"E0102 10:00:00.1 7 torch/distributed/elastic/api.py:9] failed (exitcode: {code}) local_rank: 0"
        )


if __name__ == "__main__":
    _launch([sys.executable, *sys.argv[1:]])
