"""Arguments: table, threads. Root PEHE on the test rows, and seconds, for CATENets' TARNet on defaults."""

import json
import sys
import time

try:
    import numpy as np
    import pandas as pd
    from catenets.models.jax import TARNet
except ImportError:
    sys.exit(3)

frame = pd.read_csv(sys.argv[1])
x, train = frame.filter(regex="^x").to_numpy(), (frame.test == 0).to_numpy()
start = time.perf_counter()
model = TARNet()
model.fit(x[train], frame.y[train].to_numpy(), frame.t[train].to_numpy())
effect = np.ravel(model.predict(x[~train]))
seconds = time.perf_counter() - start
print(json.dumps({"TARNet": ((effect - frame.effect[~train]) ** 2).mean() ** 0.5, "TARNet seconds": seconds}))
