"""Starting the dashboard, alone or beside a run, or finding the one that is running."""

import errno
import importlib.util
import json
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from edl.console import say, warn
from edl.download import download
from edl.errors import RunError, UserError, missing_extra
from edl.files import child_environment
from edl.runs.folder import RunFolder
from edl.web.dashboard.libraries import LIBRARIES, package_of
from edl.web.dashboard.register import register, register_identity

HOST = "127.0.0.1"
IDENTITY_ROUTE = "/edl/identity"
FAREWELL_SECONDS = 8.0


def address(port: int) -> str:
    return f"http://{HOST}:{port}"


def is_running(port: int) -> bool:
    try:
        return bool(json.loads(download(address(port) + IDENTITY_ROUTE, 1000)) == register_identity())
    except (OSError, ValueError):
        return False


def listen(port: int, port_option: str) -> socket.socket | None:
    """A listening socket for a new dashboard, or None if this user's dashboard already has the port."""
    if not importlib.util.find_spec("labml_app"):
        raise missing_extra("The dashboard", "dashboard")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        if is_running(port):
            return None
        reason = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
        raise UserError(
            f"Cannot use port {port}: {reason}. Choose another with {port_option}. "
            "To send a run to a labml server that is already there, use app_url."
        ) from None
    try:
        for library in LIBRARIES:
            package_of(library)
    except BaseException:
        listener.close()
        raise
    return listener


@contextmanager
def local_dashboard(port: int) -> Iterator[Callable[[RunFolder], None] | None]:
    """Yields the function that shows a run. A server started here ends with this process, however that ends."""
    try:
        listener = listen(port, "dashboard_port=N")
    except RunError as error:
        warn(f"Training without the dashboard. {error}")
        yield None
        return
    server = _start(listener) if listener else None
    ending = threading.Event()

    def show(folder: RunFolder) -> None:
        register(folder)
        say(f"Watch it at {address(port)}/run/{folder.read_info()['uuid']}")
        threading.Thread(target=watch, daemon=True).start()

    def watch() -> None:
        while not ending.wait(2):
            if not is_running(port) and not ending.is_set():
                warn("The dashboard has stopped. Training goes on, and 'edl dashboard' shows the whole run again.")
                return

    try:
        yield show
    finally:
        ending.set()
        if server:
            _stop(server)


def _start(listener: socket.socket) -> subprocess.Popen[bytes]:
    # Connections wait on the inherited socket while the server loads, so training need not.
    with listener:
        return subprocess.Popen(
            [sys.executable, "-m", "edl.web.dashboard.server", str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=child_environment(),
            start_new_session=True,  # Ctrl-C is for the run, whose last status the page should still get
        )


def _stop(server: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=FAREWELL_SECONDS)  # closes its input, which asks it to end
    finally:
        server.kill()
        server.wait()
    say("The dashboard ended with the run. See it again with: edl dashboard")
