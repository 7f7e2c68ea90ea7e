"""Arguments: table, threads, then "adjust TREATMENT OUTCOME LIMIT" (the table holds edges) or a gcm task and edges."""

import json
import signal
import sys
import time

try:
    import networkx as nx
    import pandas as pd
    from dowhy import gcm
    from dowhy.causal_identifier import EstimandType, identify_effect_auto
except ImportError:
    sys.exit(3)

frame, task, *rest = pd.read_csv(sys.argv[1]), *sys.argv[3:]


def give_up(*_):
    print(json.dumps({"seconds": float(rest[2]), "finished": False}))
    sys.exit()


if task == "adjust":
    graph = nx.from_pandas_edgelist(frame, create_using=nx.DiGraph)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(int(rest[2]))
    start = time.perf_counter()
    identify_effect_auto(graph, rest[:1], rest[1:2], list(graph), EstimandType.NONPARAMETRIC_ATE)
    print(json.dumps({"seconds": time.perf_counter() - start, "finished": True}))
else:
    model, cause, outcome = gcm.InvertibleStructuralCausalModel(nx.DiGraph(json.loads(rest[0]))), *rest[1:]
    for node, count in model.graph.in_degree:
        line = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(node, line if count else gcm.EmpiricalDistribution())
    gcm.fit(model, frame.head(20_000))
    start = time.perf_counter()
    found = gcm.counterfactual_samples(model, {cause: lambda _: 1.0}, observed_data=frame)
    print(json.dumps({"seconds": time.perf_counter() - start, "mean": found[outcome].mean()}))
