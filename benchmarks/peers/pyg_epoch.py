"""Arguments: table of inputs, threads, file of edges, hops. Seconds per epoch of NetworkDeconfounder's model in PyG.

It is timed with both of PyG's forms of edges, and with the first layer's sums worked out beforehand, as ours are.
"""

import json
import sys
import time

try:
    import pandas as pd
    import torch
    from torch_geometric.nn import GraphConv
except ImportError:
    sys.exit(3)

torch.set_num_threads(int(sys.argv[2]))
frame, edges, hops, width = pd.read_csv(sys.argv[1]), pd.read_csv(sys.argv[3]), int(sys.argv[4]), 32
x, y = (torch.tensor(part.to_numpy(), dtype=torch.float32) for part in (frame.filter(regex="^x"), frame.y))
arm, index = torch.tensor(frame.t.to_numpy()), torch.tensor(edges.to_numpy().T)
weights = torch.full((index.shape[1],), len(x) / index.shape[1])
matrix = torch.sparse_coo_tensor(index, weights, (len(x), len(x))).to_sparse_csr()
elu = torch.nn.functional.elu


class Model(torch.nn.Module):
    def __init__(self, links, precomputed):
        super().__init__()
        self.links, self.inputs = links, torch.hstack([x, matrix @ x]) if precomputed else None
        # The first layer and its linear shortcut share one pass over the edges.
        self.first = torch.nn.Linear(2 * x.shape[1], 2 * width) if precomputed else GraphConv(x.shape[1], 2 * width)
        self.further = torch.nn.ModuleList(GraphConv(width, width) for _ in range(hops - 1))
        self.hidden, self.shortcut = torch.nn.Linear(width, 2 * width), torch.nn.Linear(width, 2, bias=False)
        self.last = torch.nn.Parameter(torch.randn(2, width) / width)

    def forward(self):
        state, shortcut = (self.first(x, *self.links) if self.inputs is None else self.first(self.inputs)).chunk(2, 1)
        state = elu(state)
        for layer in self.further:
            state = elu(layer(state, *self.links))
        state = state + shortcut
        return state, (elu(self.hidden(state)).view(-1, 2, width) * self.last).sum(2) + self.shortcut(state)


def wasserstein(state):
    rows = torch.randint(len(x), (128,))
    costs = torch.cdist(state[rows][arm[rows] == 0], state[rows][arm[rows] == 1])
    kernel, v = torch.exp(-10 * costs / costs.mean()).detach() + 1e-12, torch.ones(costs.shape[1])
    for _ in range(10):
        u = 1 / len(kernel) / (kernel @ v)
        v = 1 / len(v) / (u @ kernel)
    return u @ (kernel * costs) @ v


def seconds(model, n_epochs):
    optimiser, times = torch.optim.AdamW(model.parameters(), 0.01), []
    for _ in range(n_epochs):
        start = time.perf_counter()
        optimiser.zero_grad()
        state, outcomes = model()
        (((outcomes.gather(1, arm[:, None])[:, 0] - y) ** 2).mean() + 0.001 * wasserstein(state)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimiser.step()
        times.append(time.perf_counter() - start)
    return sorted(times)[n_epochs // 2]


forms = {
    "edge list": ((index, weights), False, 7),
    "CSR": ((matrix,), False, 25),
    "CSR, precomputed": ((matrix,), True, 50),
}
print(json.dumps({name: seconds(Model(links, ready), count) for name, (links, ready, count) in forms.items()}))
