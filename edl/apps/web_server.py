"""What the dashboard and `edl serve` share: a guarded app that serves only a closed list of files."""

import errno
import mimetypes
import socket
import traceback
from collections.abc import Awaitable, Callable, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from edl.apps.access import Access
from edl.errors import UserError
from edl.files import to_json
from edl.training.dashboard_token import HOST

if TYPE_CHECKING:
    from fastapi import FastAPI, Response
    from uvicorn import Server

HEADERS = {
    # Makes the browser refuse other hosts, and any script injected through a file or class name.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # the address may hold the token
}
# Python's own table, since Windows' registry often calls scripts plain text.
MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {".js": "text/javascript", ".ico": "image/x-icon"}


def listen(port: int, cure: str, host: str = HOST) -> socket.socket:
    """Open a listening socket. `cure` is the advice to give if the port cannot be used."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise UserError(f"This machine has no address {host}. Give --host one of its own, or 0.0.0.0.") from None
        reason = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
        raise UserError(f"Cannot use port {port}: {reason}. {cure}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer's body waits 40 ms
    return listener


def guarded_app(access: Access) -> "FastAPI":
    """Return an app that checks `access` on every request. Every refusal is JSON with an `error` field."""
    from fastapi import FastAPI, Request, Response
    from fastapi.exceptions import RequestValidationError
    from starlette.exceptions import HTTPException

    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        if refusal := access.refusal_of(request):
            response = json_response({"error": refusal.message}, refusal.status)
            if refusal.status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
        else:
            response = await respond(request)
            access.remember(request, response)
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.exception_handler(UserError)
    async def refuse(request: Request, error: UserError) -> Response:
        return json_response({"error": str(error)}, 400 if error.exit_status == 2 else 500)

    @app.exception_handler(Exception)
    async def admit_fault(request: Request, error: Exception) -> Response:
        traceback.print_exception(error)
        return json_response({"error": f"The server failed with {type(error).__name__}. Its terminal says more."}, 500)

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


def download_response(content: bytes, name: str) -> "Response":
    from fastapi import Response

    return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'})


def file_response(files: Mapping[str, bytes], name: str) -> "Response":
    """Serve one of a fixed set of files, or a 404."""
    from fastapi import Response

    if name not in files:
        return json_response({"error": "Not found."}, 404)
    return Response(files[name], media_type=MEDIA_TYPES.get(PurePosixPath(name).suffix, "application/octet-stream"))


def server_for(app: "FastAPI") -> "Server":
    import uvicorn

    return uvicorn.Server(uvicorn.Config(app, log_level="critical", proxy_headers=False, timeout_graceful_shutdown=1))
