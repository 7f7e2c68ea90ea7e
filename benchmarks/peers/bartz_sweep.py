"""Arguments: table, threads, sweeps. One chain of 200 trees, run twice so that compilation is not timed."""

import json
import sys
import time

try:
    import jax
    import pandas as pd
    from bartz import Bart
except ImportError:
    sys.exit(3)

frame, sweeps = pd.read_csv(sys.argv[1]).astype("float32"), int(sys.argv[3])
x, y = frame.filter(regex="^(x|t$)").to_numpy().T, frame.y.to_numpy()
for _ in range(2):
    start = time.perf_counter()
    jax.block_until_ready(Bart(x, y, n_burn=2 * sweeps - 1, n_save=1, num_chains=None, printevery=None))
print(json.dumps({"ms": 1000 * (time.perf_counter() - start) / (2 * sweeps)}))
