"""Decorators that compile numba kernels with the project's options."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numpy.typing import NDArray

type Array = NDArray[Any]

# Division by zero yields infinity, as in NumPy: Python's zero check prevents vectorization.
_NUMBA_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def jit_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function that releases the GIL, with a disk cache if a directory is writable.

    Parameters
    ----------
    function : callable
        A function that numba can compile in nopython mode.
    **options
        Additional options for `numba.njit`.

    Returns
    -------
    callable
        The numba dispatcher.

    Notes
    -----
    Kernels are serial, because Dask supplies the parallelism and numba's fallback threading
    layer aborts on concurrent calls. `fastmath` is off: it would remove NaN checks and make the
    last bit of a sum depend on the shape of the tile.
    """
    try:
        return cast(Function, numba.njit(cache=True, **_NUMBA_OPTIONS, **options)(function))
    except RuntimeError:  # Neither the installation nor the home directory is writable.
        return cast(Function, numba.njit(**_NUMBA_OPTIONS, **options)(function))


def jit_fma_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `jit_kernel`, allowing fused multiply-add but no reordering of operations."""
    return jit_kernel(function, fastmath={"contract"})
