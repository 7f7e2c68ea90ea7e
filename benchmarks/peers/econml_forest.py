"""Arguments: table, threads, trees. The true nuisances are given."""

import json
import sys
import time

try:
    import pandas as pd
    from econml.grf import CausalForest
except ImportError:
    sys.exit(3)

frame = pd.read_csv(sys.argv[1])
x = frame.filter(regex="^x").to_numpy()
start = time.perf_counter()
forest = CausalForest(n_estimators=int(sys.argv[3]), n_jobs=int(sys.argv[2]), random_state=1)
forest.fit(x, frame.t - frame.propensity, frame.y - frame["mean"])
effect = forest.predict(x, interval=True)[0].ravel()
print(json.dumps({"seconds": time.perf_counter() - start, "rmse": ((effect - frame.effect) ** 2).mean() ** 0.5}))
