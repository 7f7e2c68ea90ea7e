"""Arguments: table, threads. The change comes 70% of the way through."""

import json
import sys
import time

try:
    import pandas as pd
    from causal_impact import CausalImpact
except ImportError:
    sys.exit(3)

frame = pd.read_csv(sys.argv[1])
frame, start, seconds = frame[["y", *frame.columns.drop("y")]], round(0.7 * len(frame)), []
for _ in range(3):
    begun = time.perf_counter()
    found = CausalImpact(frame, [0, start - 1], [start, len(frame) - 1], model_args={"niter": 1000})
    seconds.append(time.perf_counter() - begun)
print(json.dumps({"seconds": min(seconds), "effect": float(found.summary_stats["point_effect_mean"])}))
