"""Arguments: table, threads. Root PEHE on the test rows for CausalForestDML, and for XLearner with LightGBM."""

import json
import sys

try:
    import pandas as pd
    from econml.dml import CausalForestDML
    from econml.metalearners import XLearner
    from lightgbm import LGBMRegressor
except ImportError:
    sys.exit(3)

frame, threads = pd.read_csv(sys.argv[1]), int(sys.argv[2])
x, train = frame.filter(regex="^x").to_numpy(), frame.test == 0
models = {
    "EconML forest": CausalForestDML(discrete_treatment=True, n_jobs=threads, random_state=1),
    "EconML XLearner": XLearner(models=LGBMRegressor(n_jobs=threads, verbose=-1)),
}
errors = {}
for name, model in models.items():
    model.fit(frame.y[train], frame.t[train], X=x[train])
    errors[name] = ((model.effect(x[~train]) - frame.effect[~train]) ** 2).mean() ** 0.5
print(json.dumps(errors))
