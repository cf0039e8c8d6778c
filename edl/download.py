"""Fetching a file within limits of time and size."""

import http.client
import io
import time
import urllib.request
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 8.0
SLOWEST_BYTES_PER_SECOND = 20_000


def download(url: str, limit: int, headers: dict[str, str] | None = None) -> bytes:
    """Raises OSError for every kind of failure, including a server that trickles."""
    content, started = io.BytesIO(), time.monotonic()
    try:
        request = urllib.request.Request(url)
        for name, value in (headers or {}).items():
            request.add_unredirected_header(name, value)
        with opener_for(url).open(request, timeout=TIMEOUT_SECONDS) as response:
            while block := response.read1(1 << 20):
                content.write(block)
                if content.tell() > limit:
                    raise OSError("the file is larger than it should be")
                if time.monotonic() - started > TIMEOUT_SECONDS + content.tell() / SLOWEST_BYTES_PER_SECOND:
                    raise TimeoutError("too slow")
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(type(error).__name__) from error
    return content.getvalue()


def opener_for(url: str) -> urllib.request.OpenerDirector:
    """Honours the user's proxy, except for this machine's own addresses."""
    is_local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    return urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None))


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
