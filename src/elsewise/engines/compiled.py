"""How every Numba kernel is declared."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.extending import register_jitable


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, release the GIL, and keep the result on disk if any folder can be written."""

    options |= {"nogil": True, "no_cfunc_wrapper": True}

    def declare(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            # Numba has tried the package's folder and the user's cache. A container may have neither.
            return njit(**options)(function)

    return declare


def subroutine(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For what only kernels call, and allocates nothing. Without wrappers or reference counts, it compiles faster."""
    return register_jitable(_nrt=False, **options)


def announce_compilation(compiled: Any) -> None:
    """Say on a terminal that a kernel is about to be compiled, if it is not in the on-disk cache."""
    folder = compiled.stats.cache_path if sys.stderr and sys.stderr.isatty() else None
    if folder and not any(Path(folder).glob(f"*.{compiled.__name__}-*")):
        print("Compiling. This happens once after installing, and takes a few seconds.", file=sys.stderr)
