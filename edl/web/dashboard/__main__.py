"""The dashboard that a run starts: python -m edl.web.dashboard PORT HOLDER"""

import sys

from edl.web.loopback import listen

if __name__ == "__main__":
    listener = listen(int(sys.argv[1]), "")
    from edl.web.dashboard.server import serve

    serve(listener, first_holder=sys.argv[2])
