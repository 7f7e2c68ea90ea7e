"""Arguments: table, threads, a pickle of (model, rows), immutable features as a,b. DiCE's random search, 4 per row."""

import contextlib
import json
import pickle
import sys
import time
from pathlib import Path

try:
    import dice_ml
    import pandas as pd
    from raiutils.exceptions import UserConfigValidationException
except ImportError:
    sys.exit(3)

# DiCE writes numbers into text columns, which only object columns allow.
pd.set_option("future.infer_string", False)
table = pd.read_csv(sys.argv[1])
model, rows = pickle.loads(Path(sys.argv[3]).read_bytes())
rows = pd.DataFrame(rows)
numbers = list(rows.select_dtypes("number"))
free = [name for name in rows if name not in sys.argv[4].split(",")]
start = time.perf_counter()
data = dice_ml.Data(dataframe=table, continuous_features=numbers, outcome_name=table.columns[-1])
explainer = dice_ml.Dice(data, dice_ml.Model(model=model, backend="sklearn"), method="random")
lines = []
for row in rows.index:
    with contextlib.suppress(UserConfigValidationException):
        found = explainer.generate_counterfactuals(
            rows.loc[[row]], total_CFs=4, desired_class="opposite", features_to_vary=free, random_seed=0
        ).cf_examples_list[0]
        best = found.final_cfs_df if found.final_cfs_df_sparse is None else found.final_cfs_df_sparse
        lines += json.loads(best[list(rows)].assign(row=row).to_json(orient="records"))
print(json.dumps({"seconds": time.perf_counter() - start, "lines": lines}))
