"""labml-app's API and page, on loopback only.

Its own `flask_app` needs MongoDB, binds every interface, and serves files from above its static folder.
"""

import logging
import mimetypes
import os
import socket
import sys
import threading
import time
import warnings
from collections.abc import Awaitable, Callable

import uvicorn
from fastapi import FastAPI, Request, Response

from edl.web.dashboard.launcher import HOST, IDENTITY_ROUTE
from edl.web.dashboard.register import register_identity
from edl.web.dashboard.site import CONTENT_POLICY, INDEX, REFRESH_SECONDS, site_files

LOCAL_NAMES = ("127.0.0.1", "localhost", "[::1]")


def create_app(port: int) -> FastAPI:
    os.environ.update(LABML_APP_SERVER_IP=HOST, LABML_APP_SERVER_PORT=str(port))  # labml-app reads these on import
    from labml_app import db, handlers  # noqa: F401 (db must load first: their imports are circular)

    from edl.web.dashboard.database import open_database
    from edl.web.dashboard.mirror import Mirror, ingest

    logging.getLogger("LabML logger").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="numpy")  # it takes the mean of each empty series
    open_database()
    mirror, files = Mirror(), site_files()

    app = FastAPI(openapi_url=None)
    app.state.refreshed = app.state.watched = -float("inf")

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        if not _is_local(request):
            return Response("This dashboard answers only to 127.0.0.1 and localhost.", 403)
        # Folders are read only while somebody looks, so an idle dashboard costs training nothing.
        if request.url.path.startswith("/api/") and time.monotonic() - app.state.refreshed > 0.5:
            mirror.refresh()
            app.state.refreshed = time.monotonic()
        if request.url.path.startswith("/api/v1/run/status/"):
            app.state.watched = time.monotonic()
        response = await respond(request)
        response.headers.update({"Content-Security-Policy": CONTENT_POLICY, "X-Content-Type-Options": "nosniff"})
        return response

    @app.get(IDENTITY_ROUTE)
    async def identity() -> str:
        return register_identity()

    @app.post("/api/v1/{token}/track")
    async def track(request: Request, token: str, run_uuid: str) -> dict[str, object]:
        """For `app_url`. labml-app's own route leaves the run unclaimed, and sleeps 3 s."""
        packets = await request.json()
        for packet in packets if isinstance(packets, list) else [packets]:
            ingest(run_uuid, packet)
        return {"errors": [], "url": f"{request.base_url}run/{run_uuid}", "dynamic": {}}

    handlers.add_handlers(app)

    @app.get("/{path:path}")
    async def page(path: str) -> Response:
        name = f"/{path}" if f"/{path}" in files else INDEX
        if name == INDEX and (path.startswith("api/") or "." in path) and path != INDEX[1:]:
            return Response("Not found", 404)
        return Response(files[name], media_type=mimetypes.guess_type(name)[0] or "application/octet-stream")

    return app


def _is_local(request: Request) -> bool:
    """Any port will do for the Host, since a tunnel changes it; the Origin must be that same Host."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    name, _, port = host.rpartition(":")
    is_own_host = host in LOCAL_NAMES or (name in LOCAL_NAMES and port.isdecimal())
    return is_own_host and origin in (None, f"http://{host}")


def serve(listener: socket.socket, until_input_closes: bool = False) -> None:
    app = create_app(listener.getsockname()[1])
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", proxy_headers=False, timeout_graceful_shutdown=1))

    def follow_parent() -> None:
        sys.stdin.buffer.read()
        if time.monotonic() - app.state.watched < 3 * REFRESH_SECONDS:
            time.sleep(REFRESH_SECONDS + 3)  # an open page gets the last points and the final status
        server.should_exit = True

    if until_input_closes:
        threading.Thread(target=follow_parent, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), until_input_closes=True)
