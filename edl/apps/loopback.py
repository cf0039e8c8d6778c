"""What the dashboard and `edl serve` share: this machine alone is answered, and only with a closed list of files."""

import errno
import mimetypes
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from edl.errors import UserError
from edl.files import to_json

if TYPE_CHECKING:
    from fastapi import FastAPI, Response
    from uvicorn import Server

HOST = "127.0.0.1"
LOCAL_NAMES = (HOST, "localhost", "[::1]")
# With this the browser itself refuses any other host, and any script that a name might smuggle in.
CONTENT_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
# Python's own table, since Windows' registry often calls scripts plain text.
MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {".js": "text/javascript", ".ico": "image/x-icon"}


def address(port: int) -> str:
    return f"http://{HOST}:{port}"


def listen(port: int, cure: str) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
        raise UserError(f"Cannot use port {port}: {reason}. {cure}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer's body waits 40 ms
    return listener


def is_local(headers: Mapping[str, str]) -> bool:
    """Any port will do for the Host, since a tunnel changes it; the Origin must be that same Host."""
    host = headers.get("host", "")
    name, _, port = host.rpartition(":")
    is_own_host = host in LOCAL_NAMES or (name in LOCAL_NAMES and port.isdecimal())
    return is_own_host and headers.get("origin") in (None, f"http://{host}")


def guarded_app() -> "FastAPI":
    """Every refusal is JSON with an `error`."""
    from fastapi import FastAPI, Request, Response
    from fastapi.exceptions import RequestValidationError
    from starlette.exceptions import HTTPException

    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        if not is_local(request.headers):
            return json_response({"error": "This server answers only to 127.0.0.1 and localhost."}, 403)
        response = await respond(request)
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
