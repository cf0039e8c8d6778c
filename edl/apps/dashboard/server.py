"""Serving labml-app's API and page, on loopback only.

labml-app's own `flask_app` is not used: it needs MongoDB, binds every interface, and serves files from outside its
static folder.
"""

import logging
import math
import os
import socket
import threading
import time
import warnings

from fastapi import Depends, FastAPI, Request, Response

from edl.apps.access import Access
from edl.apps.dashboard.launcher import HOLD_ROUTE, HOLD_SECONDS, start_command
from edl.apps.dashboard.site import INDEX, site_files
from edl.apps.web_server import file_response, guarded_app, server_for
from edl.training.dashboard_token import HOST, IDENTITY_ROUTE, proof_of

REFRESH_SECONDS = 0.5  # the folders are read no more often than this
LONGEST_HOLD_SECONDS = 100
Holds = dict[str, float]  # when each run's or page's hold expires, in time.monotonic() seconds


def create_app(port: int, holds: Holds) -> FastAPI:
    os.environ.update(LABML_APP_SERVER_IP=HOST, LABML_APP_SERVER_PORT=str(port))  # labml-app reads these on import
    from labml_app import db, handlers  # noqa: F401 (db must load first: their imports are circular)

    from edl.apps.dashboard.database import open_database
    from edl.apps.dashboard.mirror import Mirror
    from edl.apps.dashboard.routes import chart_routes, run_routes

    logging.getLogger("LabML logger").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="numpy")  # labml-app averages empty series
    open_database()
    access = Access.for_dashboard(port)
    app = guarded_app(access)
    mirror = Mirror()
    files = site_files()
    refreshed = -math.inf

    async def refresh(request: Request) -> None:
        """Reread the run folders only on an API request, so that an idle dashboard costs training nothing."""
        nonlocal refreshed
        if request.url.path.startswith("/api/") and time.monotonic() - refreshed > REFRESH_SECONDS:
            mirror.refresh()
            refreshed = time.monotonic()

    app.router.dependencies.append(Depends(refresh))

    @app.get(IDENTITY_ROUTE)
    async def identity(challenge: str) -> str:
        return proof_of(access.link_token, challenge)

    @app.get(HOLD_ROUTE)
    async def hold(holder: str, seconds: float) -> dict[str, object]:
        holds[holder] = time.monotonic() + min(seconds, LONGEST_HOLD_SECONDS)
        return {
            "is_temporary": math.inf not in holds.values(),
            "is_held": _is_held(holds),
            "command": start_command(port),
        }

    @app.post("/api/v1/{token}/track")
    async def track(request: Request, token: str, run_uuid: str) -> dict[str, object]:
        """Receive a run that is sent to `app_url`. labml-app's own route leaves it unclaimed, and sleeps 3 s."""
        packets = await request.json()
        if not isinstance(packets, list):
            packets = [packets]
        for packet in packets:
            mirror.receive(run_uuid, packet)
        return {"errors": [], "url": f"{request.base_url}run/{run_uuid}", "dynamic": {}}

    app.include_router(run_routes(mirror))
    app.include_router(chart_routes(mirror))
    handlers.add_handlers(app)

    @app.get("/{path:path}")
    async def page(path: str) -> Response:
        nonlocal refreshed
        is_view = not path.startswith("api/") and "." not in path  # views are routed in the browser
        if is_view:  # the page fetches the list of runs only once, so force a refresh first
            refreshed = -math.inf
        return file_response(files, INDEX if is_view else f"/{path}")

    return app


def _is_held(holds: Holds) -> bool:
    return max(list(holds.values())) > time.monotonic()


def serve(listener: socket.socket, first_holder: str | None = None) -> None:
    """Run the dashboard until every hold has expired or, without `first_holder`, until Ctrl-C."""
    holds: Holds = {}
    server = server_for(create_app(listener.getsockname()[1], holds))
    if first_holder:
        holds[first_holder] = time.monotonic() + HOLD_SECONDS
    else:
        holds["terminal"] = math.inf

    def end_when_unused() -> None:
        while _is_held(holds):
            time.sleep(0.2)
        server.should_exit = True

    threading.Thread(target=end_when_unused, daemon=True).start()
    server.run([listener])
