"""Using every core, and memory, well."""

import ctypes
import platform
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ALONE_SECONDS = 1.0  # of work, before other processes are started
CHEAP_SECONDS = 0.01  # an item that takes less does not repay being sent to one
MOST_WORKERS, THREADS = 16, 2
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
ONE_THREAD = dict.fromkeys(("OPENCV_FOR_THREADS_NUM", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order, and only a little ahead so that memory stays flat.

    It starts in this process, and takes others once the work is seen to repay them. Threads would only queue.
    """
    remaining = iter(items)
    spent = 0.0
    for count, item in enumerate(remaining, 1):
        started = time.perf_counter()
        result = work(item)
        spent += time.perf_counter() - started
        yield item, result
        if spent > max(ALONE_SECONDS, count * CHEAP_SECONDS) and usable_cores() > 1:
            yield from _in_processes(work, remaining)  # which leaves none for this loop


def _in_processes(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    from loky import ProcessPoolExecutor  # unlike Python's own, it neither forks torch nor runs the user's script again

    workers = min(usable_cores(), MOST_WORKERS)
    ignore_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    return _through(ProcessPoolExecutor(workers, env=ONE_THREAD, **ignore_ctrl_c), workers, work, items)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """As `in_parallel`, for work that is done in a few long calls which let other threads run."""
    return _through(ThreadPoolExecutor(THREADS), THREADS, work, items)


def _through(
    pool: Executor, workers: int, work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    pending: deque[tuple[Item, Future[Result]]] = deque()
    with pool:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 2 * workers:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        for item, future in pending:
            yield item, future.result()


def keep_freed_memory() -> None:
    """Stop glibc from handing each batch's buffers back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
