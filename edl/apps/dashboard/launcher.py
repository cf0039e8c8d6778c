"""Starting the dashboard, alone or beside a run, or finding the one that is running.

A dashboard that a run starts is a separate process. It lasts as long as any run or open page has a *hold* on it:
a lease that expires unless it is renewed.
"""

import importlib.util
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from edl.apps.access import Access, address
from edl.apps.dashboard.libraries import LIBRARIES, package_of
from edl.apps.dashboard.register import links, register
from edl.apps.web_server import listen
from edl.console import say, warn
from edl.download import request_json
from edl.errors import RunError, UserError, missing_extra
from edl.files import child_environment
from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.training.dashboard_token import HOST, is_running, renew_token, token_of

HOLD_ROUTE = "/edl/hold"
HOLD_SECONDS = 10.0  # how long the dashboard outlives a run that was killed
RENEWAL_SECONDS = 1.5
EXIT_SECONDS = 3.0  # how long a run waits for its dashboard to end


def start_command(port: int) -> str:
    return "edl dashboard" if port == Options().dashboard_port else f"edl dashboard --port {port}"


def hold(port: int, holder: str, release: bool = False) -> dict[str, bool]:
    """Renew or release a hold. Return the dashboard's `is_temporary` and `is_held`, or {} if it does not answer."""
    seconds = 0 if release else HOLD_SECONDS
    with suppress(OSError, ValueError):
        url = f"{address(port)}{HOLD_ROUTE}?holder={holder}&seconds={seconds}"
        return dict(request_json(url, token=token_of(port)))
    return {}


def free_listener(port: int, port_option: str) -> socket.socket | None:
    """Return a listening socket for a new dashboard, or None if this user's dashboard already has the port."""
    if not all(map(importlib.util.find_spec, ("labml_app", "fakeredis"))):
        raise missing_extra("The dashboard", "dashboard")
    cure = f"Choose another with {port_option}. To send a run to a labml server that is already there, use app_url."
    try:
        listener = listen(port, cure)
    except UserError:
        if is_running(port):
            return None
        raise
    try:
        for library in LIBRARIES:
            package_of(library)
        renew_token(port)
    except BaseException:
        listener.close()
        raise
    return listener


@contextmanager
def local_dashboard(port: int) -> Iterator[Callable[[RunFolder], None] | None]:
    """Start or join the dashboard, and hold it for the length of the block.

    Yield a function that adds a run to the dashboard, or None if the dashboard cannot start.
    """
    try:
        listener = free_listener(port, "dashboard_port=N")
    except RunError as error:
        warn(f"Training without the dashboard. {error}")
        yield None
        return
    holder = uuid4().hex
    ending = threading.Event()
    server = _start_server(listener, holder) if listener else None

    def show(folder: RunFolder) -> None:
        register(folder, restore=True)
        uuid = links()[folder.path.resolve()]
        link = Access.for_dashboard(port).link(port, f"/run/{uuid}")
        say(f"Watch it at {link}")

    def renew() -> None:
        while hold(port, holder) or hold(port, holder):  # retry once before giving up
            if ending.wait(RENEWAL_SECONDS):
                return
        warn(f"The dashboard has stopped. Training goes on. See the whole run with: {start_command(port)}")

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield show
    finally:
        ending.set()
        renewing.join(HOLD_SECONDS)
        if hold(port, holder, release=True).get("is_held"):
            say(f"The dashboard is still in use, so it keeps running. Reopen it later with: {start_command(port)}")
        else:
            if server:
                with suppress(subprocess.TimeoutExpired):
                    server.wait(EXIT_SECONDS)
            say(f"The dashboard ended with the run. See it again with: {start_command(port)}")


def _start_server(listener: socket.socket, holder: str) -> subprocess.Popen[bytes]:
    port = listener.getsockname()[1]
    listener.close()
    server = subprocess.Popen(
        [sys.executable, "-m", "edl.apps.dashboard", str(port), holder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=child_environment(),
        # Ctrl-C must stop only the run, so that the page can still show the run's final status.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    # Wait only until the server listens. Connections queue while it loads, so training can start.
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port), 1):
            break
        time.sleep(0.02)
    return server
