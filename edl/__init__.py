"""Train and use an evidential classifier: a network that says "I don't know".

The public names are in __init__.pyi. They load on first use, so that `import edl` and `edl --help` are fast.
"""

import os

import lazy_loader

# OpenMP reads these when torch loads. By default its threads busy-wait for each other, and then one other busy program
# makes a run several times slower.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
