"""Arguments: a table of questions, each in JSON. Whether y0 finds each effect identifiable."""

import json
import sys

try:
    import pandas as pd
    from networkx import NetworkXError
    from y0.algorithm.identify import identify_outcomes
    from y0.dsl import Variable
    from y0.graph import NxMixedGraph
except ImportError:
    sys.exit(3)

answers = []
for nodes, directed, hidden, *roles in map(json.loads, pd.read_csv(sys.argv[1]).question):
    graph = NxMixedGraph.from_str_edges(nodes=nodes, directed=directed, undirected=hidden)
    x, y, z = (set(map(Variable, names)) for names in roles)
    try:
        answers.append(identify_outcomes(graph, x, y, z or None) is not None)
    except (KeyError, NetworkXError):
        answers.append(None)
print(json.dumps({"identified": answers}))
