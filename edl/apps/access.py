"""Access control for the dashboard and `edl serve`. Other accounts on the machine reach loopback, hence a token."""

import hmac
import ipaddress
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

from edl.errors import UserError
from edl.training.dashboard_token import HOST, IDENTITY_ROUTE, new_token, token_of

if TYPE_CHECKING:
    from fastapi import Request, Response

LOCAL_NAMES = (HOST, "localhost", "[::1]")
HEALTH = "/health"
OPEN_THE_LINK = "This page is private. Open the link, with its token, that the command printed."


def address(port: int, host: str = HOST) -> str:
    return f"http://{_url_host(host)}:{port}"


def _url_host(host: str) -> str:
    """Return a host as a URL spells it, with an IPv6 address in brackets."""
    return f"[{host}]" if ":" in host else host


class Refusal(NamedTuple):
    status: int
    message: str


class Access(NamedTuple):
    """Which requests a server accepts. As with Jupyter, the printed link has a token that becomes a cookie."""

    link_token: str
    open_routes: tuple[str, ...] = ()  # routes that need no token, such as "GET /health"
    host: str = HOST
    bearer_token: str = ""  # the user's EDL_TOKEN, which also opens every route
    names: tuple[str, ...] | None = LOCAL_NAMES  # the host names that the server accepts, or None for any

    @classmethod
    def for_dashboard(cls, port: int) -> Self:
        return cls(token_of(port), (f"GET {IDENTITY_ROUTE}",))

    @classmethod
    def for_serving(cls, host: str | None, bearer_token: str) -> Self:
        """Return the access of `edl serve`. /predict and /read need a token only if the user has set one."""
        bearer_token = bearer_token.strip()
        if not re.fullmatch(r"[!-~]*", bearer_token):
            raise UserError("EDL_TOKEN must be ASCII letters, digits and punctuation, without spaces. Choose another.")
        open_routes = (f"GET {HEALTH}",) if bearer_token else (f"GET {HEALTH}", "POST /predict", "POST /read")
        if host is None:
            return cls(new_token(), open_routes, HOST, bearer_token)
        host = HOST if host == "localhost" else host.strip("[]")
        try:
            is_loopback = ipaddress.ip_address(host).is_loopback
        except ValueError:
            raise UserError(f"--host {host!r} is not an IP address. Give one of this machine's, or 0.0.0.0.") from None
        if not (bearer_token or is_loopback):
            raise UserError(
                f"Other machines could reach --host {host}, so it needs a secret. Set EDL_TOKEN to a long random one."
            )
        names = None if bearer_token else (*LOCAL_NAMES, _url_host(host))
        return cls(new_token(), open_routes, host, bearer_token, names)

    def link(self, port: int, path: str = "/") -> str:
        return f"{address(port, self.host)}{path}?token={self.link_token}"

    def refusal_of(self, request: "Request") -> Refusal | None:
        """Return why a request is refused, or None if it is allowed."""
        if self.names and not _is_local(request.headers, self.names):
            return Refusal(403, "This server answers only to 127.0.0.1 and localhost.")
        if f"{request.method} {request.scope['path']}" in self.open_routes or self._is_from_the_link(request):
            return None
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._is_a_token(given.strip()):
            return None
        # A browser sends the cookie from a page on any port of this host, so another page's request does not count.
        is_own_page = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        is_a_visit = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        if (is_own_page or is_a_visit) and self._is_a_token(request.cookies.get(_cookie_name(request), "")):
            return None
        for_programs = " A program sends the server's EDL_TOKEN, as: Authorization: Bearer TOKEN"
        return Refusal(401, OPEN_THE_LINK + (for_programs if self.bearer_token else ""))

    def remember(self, request: "Request", response: "Response") -> None:
        """Give the cookie to a browser that has followed the link."""
        if self._is_from_the_link(request):
            response.set_cookie(_cookie_name(request), self.link_token, httponly=True, samesite="lax")

    def _is_from_the_link(self, request: "Request") -> bool:
        return self._is_a_token(request.query_params.get("token", ""))

    def _is_a_token(self, given: str) -> bool:
        tokens = filter(None, (self.link_token, self.bearer_token))
        return any(hmac.compare_digest(given.encode(errors="replace"), token.encode()) for token in tokens)


def _cookie_name(request: "Request") -> str:
    """Return a cookie name that includes the port, since all ports of a host share their cookies."""
    return "edl-token-" + re.sub(r"\W", "-", request.headers.get("host", ""), flags=re.ASCII)


def _is_local(headers: Mapping[str, str], names: tuple[str, ...]) -> bool:
    """Return whether the Host header is one of `names`, and any Origin is that same host.

    Any port is accepted, since a tunnel changes it.
    """
    host = headers.get("host", "")
    name, _, port = host.rpartition(":")
    is_own_host = host in names or (name in names and port.isdecimal())
    return is_own_host and headers.get("origin") in (None, f"http://{host}")
