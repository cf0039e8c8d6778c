"""HTTP requests within limits of time and size."""

import http.client
import io
import json
import time
import urllib.request
from typing import Any
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 8.0
MIN_BYTES_PER_SECOND = 20_000  # a download that is slower on average times out
MAX_JSON_BYTES = 16 << 20


def download(
    url: str, limit: int, headers: dict[str, str] | None = None, body: bytes | None = None, timeout: float | None = None
) -> bytes:
    """Return the response's body, of at most `limit` bytes. Every failure raises OSError, even a server too slow."""
    timeout = timeout or TIMEOUT_SECONDS
    content = io.BytesIO()
    started = time.monotonic()
    try:
        request = urllib.request.Request(url, body)
        for name, value in (headers or {}).items():
            request.add_unredirected_header(name, value)  # a token must not follow a redirect
        # The user's proxy is honoured, except for this machine's own addresses.
        is_local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None))
        with opener.open(request, timeout=timeout) as response:
            while block := response.read1(1 << 20):
                content.write(block)
                if content.tell() > limit:
                    raise OSError("the file is larger than it should be")
                if time.monotonic() - started > timeout + content.tell() / MIN_BYTES_PER_SECOND:
                    raise TimeoutError("too slow")
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(type(error).__name__) from error
    return content.getvalue()


def request_json(url: str, body: object = None, timeout: float | None = None, token: str = "") -> Any:
    """POST `body` as JSON, or GET if there is none, and parse the response. One that is not JSON raises ValueError."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    return json.loads(download(url, MAX_JSON_BYTES, headers, data, timeout))


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
