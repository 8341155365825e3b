"""Spreading compiled kernels, which release the GIL, over cores."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

_at_work = ContextVar("at_work", default=False)


def thread_count() -> int:
    """The cores this process may use. NUMBA_NUM_THREADS lowers it."""
    import numba  # Most commands need no kernel, and start sooner without it.

    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, as a pool's threads do not survive a fork.
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="kernel")


@contextmanager
def serial_blas() -> Generator[None]:
    """Our matrix products are small, and the idle threads of BLAS spin on the cores that the kernels need."""
    from threadpoolctl import threadpool_limits  # Simulation and training run without it.

    with threadpool_limits(limits=1, user_api="blas"):
        yield


def map_each[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, parallel: bool = True
) -> list[Result]:
    """Call `work` on every item. Within another call's `work` they are taken in turn.

    The caller takes items too, since a sleeping thread can be as slow to wake as an item is to do.
    """
    if not parallel or thread_count() == 1 or _at_work.get():
        return list(map(work, items))
    waiting, results = deque(enumerate(items)), {}

    def take_items() -> None:
        token = _at_work.set(True)
        try:
            while True:
                try:
                    place, item = waiting.popleft()
                except IndexError:
                    return
                results[place] = work(item)
        finally:
            waiting.clear()  # After an error, the others stop too.
            _at_work.reset(token)

    helpers = [_pool(os.getpid()).submit(take_items) for _ in range(min(thread_count(), len(waiting)) - 1)]
    try:
        take_items()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[place] for place in sorted(results)]


def shares(size: int) -> list[tuple[int, int]]:
    """`range(size)` cut into one (start, stop) for each thread."""
    count = max(1, min(thread_count(), size))
    return [(size * i // count, size * (i + 1) // count) for i in range(count)]
