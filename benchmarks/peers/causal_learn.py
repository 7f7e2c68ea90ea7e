"""Arguments: table, threads, method, and "discrete" or "linear". causal-learn on its defaults; edges as ours."""

import json
import sys
import time

try:
    import numpy as np
    import pandas as pd
    from causallearn.search.ConstraintBased.PC import pc
    from causallearn.search.FCMBased.lingam import DirectLiNGAM
    from causallearn.search.PermutationBased.BOSS import boss
    from causallearn.search.ScoreBased.GES import ges
except ImportError:
    sys.exit(3)

frame, method, discrete = pd.read_csv(sys.argv[1]), sys.argv[3], sys.argv[4] == "discrete"
x, score = frame.to_numpy(), {"score_func": "local_score_BDeu"} if discrete else {}
start = time.perf_counter()
if method == "PC":
    marks = pc(x, indep_test="gsq" if discrete else "fisherz", show_progress=False).G.graph
elif method == "DirectLiNGAM":
    arrows = (DirectLiNGAM().fit(x).adjacency_matrix_ != 0).astype(int)
    marks = arrows - arrows.T
else:
    marks = ges(x, **score)["G"].graph if method == "GES" else boss(x, verbose=False, **score).graph
seconds = time.perf_counter() - start
edges = [(i, j, "->") for i, j in np.argwhere((marks == -1) & (marks.T == 1))]
edges += [(i, j, "--") for i, j in np.argwhere(np.triu((marks == marks.T) & (marks != 0)))]
print(json.dumps({"seconds": seconds, "edges": [(frame.columns[i], frame.columns[j], kind) for i, j, kind in edges]}))
