"""Starting the dashboard, alone or beside a run, or finding the one that is running.

One that a run starts is a process of its own, and lasts for as long as any run or open page holds it.
"""

import importlib.util
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from edl.apps.dashboard.libraries import LIBRARIES, package_of
from edl.apps.dashboard.register import links, register, register_identity
from edl.apps.loopback import HOST, address, listen
from edl.console import command_line, say, warn
from edl.download import download
from edl.errors import RunError, UserError, missing_extra
from edl.files import child_environment
from edl.options import Options
from edl.runs.folder import RunFolder

IDENTITY_ROUTE, HOLD_ROUTE = "/edl/identity", "/edl/hold"
HOLD_SECONDS, RENEWAL_SECONDS = 10, 1.5


def start_command(port: int) -> str:
    return command_line("edl", "dashboard", *["--port", str(port)] * (port != Options().dashboard_port))


def is_running(port: int) -> bool:
    try:
        return bool(json.loads(download(address(port) + IDENTITY_ROUTE, 1000)) == register_identity())
    except (OSError, ValueError):
        return False


def hold(port: int, holder: str, seconds: float = HOLD_SECONDS) -> dict[str, bool]:
    """Says whether the dashboard `is_temporary` and `is_held`; nothing if it does not answer."""
    try:
        return dict(json.loads(download(f"{address(port)}{HOLD_ROUTE}?holder={holder}&seconds={seconds}", 1000)))
    except (OSError, ValueError):
        return {}


def free_listener(port: int, port_option: str) -> socket.socket | None:
    """A listening socket for a new dashboard, or None if this user's dashboard already has the port."""
    if not importlib.util.find_spec("labml_app"):
        raise missing_extra("The dashboard", "dashboard")
    try:
        cure = f"Choose another with {port_option}. To send a run to a labml server that is already there, use app_url."
        listener = listen(port, cure)
    except UserError:
        if is_running(port):
            return None
        raise
    try:
        for library in LIBRARIES:
            package_of(library)
    except BaseException:
        listener.close()
        raise
    return listener


@contextmanager
def local_dashboard(port: int) -> Iterator[Callable[[RunFolder], None] | None]:
    """Yields the function that shows a run."""
    try:
        listener = free_listener(port, "dashboard_port=N")
    except RunError as error:
        warn(f"Training without the dashboard. {error}")
        yield None
        return
    holder, ending = uuid4().hex, threading.Event()
    server = _start(listener, holder) if listener else None

    def show(folder: RunFolder) -> None:
        register(folder, restore=True)
        say(f"Watch it at {address(port)}/run/{links()[folder.path.resolve()]}")

    def renew() -> None:
        while hold(port, holder) or hold(port, holder):
            if ending.wait(RENEWAL_SECONDS):
                return
        warn(f"The dashboard has stopped. Training goes on. See the whole run with: {start_command(port)}")

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield show
    finally:
        ending.set()
        renewing.join(HOLD_SECONDS)
        if hold(port, holder, 0).get("is_held", False):
            say(f"The dashboard is still in use, and stays. Once it has ended, open it with: {start_command(port)}")
        else:
            with suppress(subprocess.TimeoutExpired):
                if server:
                    server.wait(3)
            say(f"The dashboard ended with the run. See it again with: {start_command(port)}")


def _start(listener: socket.socket, holder: str) -> subprocess.Popen[bytes]:
    port = listener.getsockname()[1]
    listener.close()
    server = subprocess.Popen(
        [sys.executable, "-m", "edl.apps.dashboard", str(port), holder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=child_environment(),
        # Ctrl-C is for the run, whose last status the page should still get.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    # It listens before it loads, and from then on connections wait for it, so training need not.
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port), 1):
            break
        time.sleep(0.02)
    return server
