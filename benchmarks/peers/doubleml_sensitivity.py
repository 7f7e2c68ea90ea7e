"""Arguments: table, threads. DoubleML's robustness value and bounds, with random forests."""

import json
import sys

try:
    import doubleml
    import numpy as np
    import pandas as pd
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
except ImportError:
    sys.exit(3)

frame = pd.read_csv(sys.argv[1])
settings = {"n_estimators": 100, "max_depth": 7, "max_features": 3, "min_samples_leaf": 5, "random_state": 0}
np.random.seed(0)  # noqa: NPY002  DoubleML draws its folds from the global generator.
data = doubleml.DoubleMLData(frame, "y", "t", [name for name in frame if name.startswith("x")])
model = doubleml.DoubleMLIRM(data, RandomForestRegressor(**settings), RandomForestClassifier(**settings)).fit()
found = model.sensitivity_analysis(cf_y=0.04, cf_d=0.03).sensitivity_params
names = {"robustness value": found["rv"], "for the interval": found["rva"], "effect": model.coef}
names |= {"lowest": found["theta"]["lower"], "highest": found["theta"]["upper"]}
print(json.dumps({name: float(value[0]) for name, value in names.items()}))
