"""What the kernels need and Numba lacks: a stateless hash, a four-lane add, and a word on compiling."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic


@njit(nogil=True, cache=True)
def uniform(seed: int, key: int) -> float:
    """A number in [0, 1) that depends only on its arguments (the SplitMix64 finaliser)."""
    z = np.uint64(seed) + np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@intrinsic
def add_four(_: Any, array: Any, start: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """``array[start:start + 4] += (a, b, c, d)`` on float32, as one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), 4)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        lanes = ir.Constant(vector, ir.Undefined)
        for lane, value in enumerate(arguments[2:]):
            lanes = builder.insert_element(lanes, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(address, align=4), lanes), address, align=4)

    return types.void(array, types.int64, *[types.float32] * 4), generate


def announce_compilation(kernel: Any) -> None:
    """Say on a terminal that ``kernel`` is about to be compiled, if it is not in the on-disk cache."""
    if sys.stderr and sys.stderr.isatty() and not any(Path(kernel.stats.cache_path).glob(f"*.{kernel.__name__}-*")):
        print("Compiling. This happens once after installing, and takes a few seconds.", file=sys.stderr)
