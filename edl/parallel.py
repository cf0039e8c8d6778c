"""Using every core."""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ALONE_SECONDS, CHEAP_SECONDS, MOST_WORKERS = 1.0, 0.01, 16
ONE_THREAD = dict.fromkeys(("OPENCV_FOR_THREADS_NUM", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order, and only a little ahead so that memory stays flat.

    It starts in this process, and takes others once the work is seen to repay them. Threads would only queue.
    """
    items, spent = iter(items), 0.0
    for count, item in enumerate(items, 1):
        started = time.perf_counter()
        result = work(item)
        spent += time.perf_counter() - started
        yield item, result
        if spent > max(ALONE_SECONDS, count * CHEAP_SECONDS) and (cores := usable_cores()) > 1:
            break
    else:
        return
    from loky import ProcessPoolExecutor  # unlike Python's own, it neither forks torch nor runs the user's script again

    pending: deque[tuple[Item, Future[Result]]] = deque()
    settings = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    with ProcessPoolExecutor(min(cores, MOST_WORKERS), env=ONE_THREAD, **settings) as pool:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 2 * min(cores, MOST_WORKERS):
                yield pending[0][0], pending.popleft()[1].result()
        for item, future in pending:
            yield item, future.result()
