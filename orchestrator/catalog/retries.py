"""Repeat an HTTP request that fails for a reason that may pass."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from requests import Response

RETRIES = 3
BACKOFF = 0.7
"""With this backoff factor, urllib3 pauses for 0, 1.4 and 2.8 seconds."""
BUSY = (408, 429, *range(500, 600))


def with_retries(send: Callable[[], "Response"], longest_wait: int = 0) -> "Response":
    """Call `send` until the server is not busy, and return or raise what the last call did.

    A `Retry-After` header is obeyed for up to `longest_wait` seconds. `send` has to read the whole body.
    The policy is not mounted on an adapter, because requests would then not retry a body that is cut off.
    """
    from requests.exceptions import RequestException, SSLError
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    retry = Retry(RETRIES, status_forcelist=BUSY, backoff_factor=BACKOFF, retry_after_max=longest_wait)
    while retry.total:
        busy = None
        try:
            response = send()
            if not retry.is_retry("GET", response.status_code):
                return response
            busy = response.raw
        except SSLError:
            raise
        except RequestException:
            pass
        retry = retry.increment()
        try:
            retry.sleep(busy)
        except InvalidHeader:
            retry.sleep()
    return send()
