"""The access token of this user's dashboard on each port. It is kept in their cache, which is private to them."""

import hmac
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from edl.download import request_json
from edl.files import cache_folder, make_folder, write_atomically

HOST = "127.0.0.1"
IDENTITY_ROUTE = "/edl/identity"


def new_token() -> str:
    return secrets.token_hex(24)


def renew_token(port: int) -> None:
    """Store a new token for the port. Call this while holding the port, before a dashboard starts on it."""
    path = _token_file(port)
    path.touch(mode=0o600)
    write_atomically(path, new_token())


def has_token(port: int) -> bool:
    """Return whether this user has ever started a dashboard on the port."""
    return _token_file(port).exists()


def token_of(port: int) -> str:
    """Return the stored token or, if there is none, a random one that grants no access."""
    with suppress(OSError):
        return _token_file(port).read_text() or new_token()
    return new_token()


def proof_of(token: str, challenge: str) -> str:
    """Return an HMAC of the challenge, which proves that one has the token without revealing it."""
    return hmac.new(token.encode(), challenge.encode(), "sha256").hexdigest()


def is_running(port: int) -> bool:
    """Return whether this user's dashboard is on the port. Any other program would fail the challenge."""
    challenge = secrets.token_hex(16)
    with suppress(OSError, ValueError):
        answer = request_json(f"http://{HOST}:{port}{IDENTITY_ROUTE}?challenge={challenge}")
        return bool(answer == proof_of(token_of(port), challenge))
    return False


def _token_file(port: int) -> Path:
    # A home folder may be shared by the machines of a cluster.
    return make_folder(cache_folder() / "dashboard" / "tokens") / f"{socket.gethostname()}-{port}"
