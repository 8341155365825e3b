"""Spreading compiled kernels, which release the GIL, over cores."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

_PREFIX = "kernel"


def thread_count() -> int:
    """The cores this process may use. NUMBA_NUM_THREADS lowers it."""
    import numba  # Most commands need no kernel, and start sooner without it.

    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, as a pool's threads do not survive a fork.
    return ThreadPoolExecutor(thread_count(), thread_name_prefix=_PREFIX)


@contextmanager
def serial_blas() -> Generator[None]:
    """Our matrix products are small, and the idle threads of BLAS spin on the cores that the kernels need."""
    from threadpoolctl import threadpool_limits  # Simulation and training run without it.

    with threadpool_limits(limits=1, user_api="blas"):
        yield


def map_each[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, parallel: bool = True
) -> list[Result]:
    """Call `work` on every item. Within another call's `work` they are taken in turn."""
    if not parallel or thread_count() == 1 or threading.current_thread().name.startswith(_PREFIX):
        return list(map(work, items))
    return list(_pool(os.getpid()).map(work, items))


def shares(size: int) -> list[tuple[int, int]]:
    """`range(size)` cut into one (start, stop) for each thread."""
    count = max(1, min(thread_count(), size))
    return [(size * i // count, size * (i + 1) // count) for i in range(count)]
