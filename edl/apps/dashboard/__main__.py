"""The dashboard process that a run starts: python -m edl.apps.dashboard PORT HOLDER"""

import sys

from edl.apps.web_server import listen

if __name__ == "__main__":
    listener = listen(int(sys.argv[1]), "")
    # Listen before this slow import, so that the run can go on while connections queue.
    from edl.apps.dashboard.server import serve

    serve(listener, first_holder=sys.argv[2])
