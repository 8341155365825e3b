"""Compiling inner loops with numba."""

from typing import Any

from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]

inlined = njit(inline="always", fastmath=True, error_model="numpy")


def compiled(function: Any) -> Any:
    """numba caches in NUMBA_CACHE_DIR, beside the code or under the home folder, and raises if it can write none."""
    options = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        return njit(**options)(function)
