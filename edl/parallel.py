"""Running work in parallel, and tuning the memory allocator."""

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

ALONE_SECONDS = 1.0  # of work in this process, before worker processes are started
CHEAP_SECONDS = 0.01  # an item that takes less is not worth sending to a worker
MAX_WORKERS = 16  # the limit on worker processes
THREADS = 2  # for `in_threads`
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
ONE_THREAD = dict.fromkeys(("OPENCV_FOR_THREADS_NUM", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def usable_cores() -> int:
    """Return the number of cores that the process's affinity and its container's quota allow."""
    from loky import cpu_count

    return int(cpu_count())


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result, in order, working only a little ahead so that memory stays flat.

    The work starts in this process, and moves to worker processes once it has proved slow enough to repay them. Threads
    would only wait for the GIL.
    """
    remaining = iter(items)
    spent = 0.0
    for count, item in enumerate(remaining, 1):
        started = time.perf_counter()
        result = work(item)
        spent += time.perf_counter() - started
        yield item, result
        if spent > max(ALONE_SECONDS, count * CHEAP_SECONDS) and usable_cores() > 1:
            yield from _in_processes(work, remaining)  # this exhausts `remaining`, and so ends the loop


def _in_processes(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    from loky import ProcessPoolExecutor  # unlike Python's own, it neither forks torch nor runs the user's script again

    workers = min(usable_cores(), MAX_WORKERS)
    ignore_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    return _map_in_order(ProcessPoolExecutor(workers, env=ONE_THREAD, **ignore_ctrl_c), workers, work, items)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Like `in_parallel`, but in threads, for work that spends its time in a few long calls that release the GIL."""
    return _map_in_order(ThreadPoolExecutor(THREADS), THREADS, work, items)


def _map_in_order(
    pool: Executor, workers: int, work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result from the pool, in order, with about two items per worker in flight."""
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
