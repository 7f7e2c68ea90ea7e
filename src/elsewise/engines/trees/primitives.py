"""What the kernels need and Numba lacks: a stateless hash and a four-lane add."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from elsewise.engines.compiled import kernel


@kernel()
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
