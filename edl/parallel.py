"""Using every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order, and only a little ahead, so memory stays flat. Pillow, OpenCV and numpy let threads run at once."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(usable_cores()) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * usable_cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
