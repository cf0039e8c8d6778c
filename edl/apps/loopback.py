"""What the dashboard and `edl serve` share: who is answered, and only with a closed list of files."""

import errno
import hmac
import ipaddress
import mimetypes
import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, Self

from edl.errors import UserError
from edl.files import to_json

if TYPE_CHECKING:
    from fastapi import FastAPI, Request, Response
    from uvicorn import Server

HOST = "127.0.0.1"
LOCAL_NAMES, HEALTH = (HOST, "localhost", "[::1]"), "/health"
# With this the browser itself refuses any other host, and any script that a name might smuggle in.
CONTENT_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
# Python's own table, since Windows' registry often calls scripts plain text.
MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {".js": "text/javascript", ".ico": "image/x-icon"}


class Access(NamedTuple):
    """By default this machine alone, under its own names."""

    host: str = HOST
    token: str = ""
    names: tuple[str, ...] | None = LOCAL_NAMES  # None for any

    @classmethod
    def to(cls, host: str | None, token: str) -> Self:
        if not re.fullmatch(r"[!-~]*", token := token.strip()):
            raise UserError("EDL_TOKEN must be letters, digits and signs of ASCII, without spaces. Choose another.")
        if host is None:
            return cls(token=token)
        host = HOST if host == "localhost" else host.strip("[]")
        try:
            is_loopback = ipaddress.ip_address(host).is_loopback
        except ValueError:
            raise UserError(f"--host {host!r} is no IP address. Give one of this machine's, or 0.0.0.0.") from None
        if not (token or is_loopback):
            raise UserError(
                f"Other machines could reach --host {host}, so it needs a secret. Set EDL_TOKEN to a long random one."
            )
        return cls(host, token, None if token else (*LOCAL_NAMES, _in_an_address(host)))

    def refusal_of(self, request: "Request") -> "Response | None":
        if self.names and not _is_local(request.headers, self.names):
            return json_response({"error": "This server answers only to 127.0.0.1 and localhost."}, 403)
        if not self.token or (request.method, request.scope["path"]) == ("GET", HEALTH):
            return None
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self.token.encode()):
            return None
        refusal = json_response({"error": "Send the server's EDL_TOKEN, as: Authorization: Bearer TOKEN"}, 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal


PRIVATE = Access()


def address(port: int, host: str = HOST) -> str:
    return f"http://{_in_an_address(host)}:{port}"


def _in_an_address(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def listen(port: int, cure: str, host: str = HOST) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise UserError(f"This machine has no address {host}. Give --host one of its own, or 0.0.0.0.") from None
        reason = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
        raise UserError(f"Cannot use port {port}: {reason}. {cure}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer's body waits 40 ms
    return listener


def _is_local(headers: Mapping[str, str], names: tuple[str, ...]) -> bool:
    """Any port will do for the Host, since a tunnel changes it; the Origin must be that same Host."""
    host = headers.get("host", "")
    name, _, port = host.rpartition(":")
    is_own_host = host in names or (name in names and port.isdecimal())
    return is_own_host and headers.get("origin") in (None, f"http://{host}")


def guarded_app(access: Access = PRIVATE) -> "FastAPI":
    """Every refusal is JSON with an `error`."""
    from fastapi import FastAPI, Request, Response
    from fastapi.exceptions import RequestValidationError
    from starlette.exceptions import HTTPException

    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        response = access.refusal_of(request) or await respond(request)
        response.headers.update({"Content-Security-Policy": CONTENT_POLICY, "X-Content-Type-Options": "nosniff"})
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.exception_handler(UserError)
    async def refuse(request: Request, error: UserError) -> Response:
        return json_response({"error": str(error)}, 400 if error.exit_status == 2 else 500)

    @app.exception_handler(HTTPException)
    async def refuse_request(request: Request, error: HTTPException) -> Response:
        return json_response({"error": error.detail}, error.status_code)

    @app.exception_handler(RequestValidationError)
    async def refuse_value(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return json_response({"error": f"{fault['loc'][-1]}: {fault['msg']}."}, 400)

    return app


def json_response(content: object, status: int = 200) -> "Response":
    from fastapi import Response

    return Response(to_json(content), status, media_type="application/json")


def file_response(files: Mapping[str, bytes], name: str) -> "Response":
    from fastapi import Response

    if name not in files:
        return json_response({"error": "Not found."}, 404)
    return Response(files[name], media_type=MEDIA_TYPES.get(PurePosixPath(name).suffix, "application/octet-stream"))


def server_for(app: "FastAPI") -> "Server":
    import uvicorn

    return uvicorn.Server(uvicorn.Config(app, log_level="critical", proxy_headers=False, timeout_graceful_shutdown=1))
