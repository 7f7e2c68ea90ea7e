"""Arguments: table, threads, and "2sls" (linearmodels) or "dml" (DoubleML's interactive IV model with LightGBM)."""

import json
import sys
import time

try:
    import doubleml
    import pandas as pd
    from lightgbm import LGBMClassifier, LGBMRegressor
    from linearmodels.iv import IV2SLS
except ImportError:
    sys.exit(3)

frame = pd.read_csv(sys.argv[1])
covariates, settings = [name for name in frame if name.startswith("x")], {"n_jobs": int(sys.argv[2]), "verbose": -1}
start = time.perf_counter()
if sys.argv[3] == "2sls":
    fit = IV2SLS(frame.y, frame[covariates].assign(one=1.0), frame.t, frame.z).fit(cov_type="robust")
    value, se = fit.params["t"], fit.std_errors["t"]
else:
    data = doubleml.DoubleMLData(frame, "y", "t", covariates, z_cols="z")
    fit = doubleml.DoubleMLIIVM(
        data, LGBMRegressor(**settings), LGBMClassifier(**settings), LGBMClassifier(**settings)
    ).fit()
    value, se = fit.coef[0], fit.se[0]
print(json.dumps({"seconds": time.perf_counter() - start, "value": value, "se": se}))
