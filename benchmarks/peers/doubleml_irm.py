"""Arguments: table, threads. DoubleML's interactive model with default LightGBM learners."""

import json
import sys
import time

try:
    import doubleml
    import lightgbm
    import pandas as pd
except ImportError:
    sys.exit(3)

frame = pd.read_csv(sys.argv[1])
settings = {"n_jobs": int(sys.argv[2]), "verbose": -1}
start = time.perf_counter()
data = doubleml.DoubleMLData(frame, "y", "t", [name for name in frame if name.startswith("x")])
model = doubleml.DoubleMLIRM(data, lightgbm.LGBMRegressor(**settings), lightgbm.LGBMClassifier(**settings)).fit()
low, high = model.confint().iloc[0]
print(json.dumps({"seconds": time.perf_counter() - start, "value": model.coef[0], "width": high - low}))
