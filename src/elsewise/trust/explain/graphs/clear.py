"""Explain a whole graph's class by generating nearby graphs of another."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, SettingError, listing, require_between, require_choice, require_count
from elsewise.core.terminal import Printable
from elsewise.core.threads import progress
from elsewise.engines.nn.design import inputs
from elsewise.trust.explain.graphs.drawing import changes_plot
from elsewise.trust.explain.graphs.generator import Generator
from elsewise.trust.explain.graphs.stacks import GRAPHS_PER_CALL, GraphList, attribute_encoder, in_blocks
from elsewise.trust.explain.graphs.training import FEWEST_LABELS, Learned, Training
from elsewise.trust.explain.graphs.whole import GraphModel, graph_feed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class GraphExplanations(Printable):
    """``graphs`` holds each input's counterfactuals, nearest first. ``table`` has a row for each of those.

    ``sample_validity`` is the share of all draws that had the wanted class, before any were discarded.
    """

    originals: dict[Hashable, nx.Graph]
    graphs: dict[Hashable, list[nx.Graph]]
    table: pd.DataFrame
    sample_validity: float

    def metrics(self) -> pd.Series:
        """The share of inputs with a counterfactual, and the means over the counterfactuals."""
        found = {"validity": np.mean([bool(each) for each in self.graphs.values()])}
        means = self.table[["added", "deleted", "structure_proximity", "feature_proximity"]].mean()
        return pd.Series(found | {"sample_validity": self.sample_validity} | means.to_dict())

    def plot(self, key: Hashable | None = None, *, names: str | None = None) -> "Figure":
        """One input and its nearest counterfactual. ``names`` is the attribute that labels the nodes."""
        key = next(iter(self.table.index), None) if key is None else key
        if not self.graphs.get(key):
            raise SettingError(f"There is no counterfactual for {key!r}. Choose from the index of table.")
        before, after, line = self.originals[key], self.graphs[key][0], self.table.loc[[key]].iloc[0]
        deleted, added = (list(nx.difference(*pair).edges) for pair in [(before, after), (after, before)])
        labels = nx.get_node_attributes(before, names) if names else {}
        return changes_plot(before, deleted, added, labels, f"Graph {key}: {line.before} becomes {line.after}")

    def __repr__(self) -> str:
        return f"Found counterfactuals for {self.table.index.nunique():,} of {len(self.graphs):,} graphs.\n{self.table}"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphGenerator(Learned):
    """A fitted `CLEAR`. ``movable`` marks the inputs that it may change."""

    model: GraphModel
    auxiliary: Encoder
    movable: Array
    width: int
    n_nodes: int | None

    def catalogue_name(self) -> str:
        return "CLEAR"

    def explain(
        self, graphs: Any, *, target: Any = "opposite", n: int = 1, n_draws: int = 32, random_state: int = 0
    ) -> GraphExplanations:
        """Of ``n_draws`` graphs generated for each input, the ``n`` nearest that the model puts in class ``target``.

        An input for which no draw does gets none. One that is in that class already is its own counterfactual.
        """
        require_count("n", n)
        require_count("n_draws", n_draws, n)
        require_count("random_state", random_state, 0)
        given = GraphList.read(graphs)
        if not given.index.is_unique:
            raise DataError("The graphs' index repeats a label. Give each graph a key of its own.")
        columns = _columns(given, self.model, self.auxiliary, self.n_nodes)
        before = columns["logits"].argmax(axis=1)
        wanted, step = self._wanted(target, before), max(GRAPHS_PER_CALL // n_draws, 1)
        # Every graph gets the same keys, so that its answer does not depend on its place in the list.
        keys = np.random.default_rng(random_state).integers(2**32, size=(n_draws, 2), dtype=np.uint32)
        found: dict[Hashable, list[nx.Graph]] = {key: [] for key in given.index}
        lines, n_valid = [], 0
        for start in progress(range(0, len(given), step), "Generating graphs"):
            rows = np.repeat(np.arange(start, min(start + step, len(given))), n_draws)
            parts = [columns[name][rows] for name in ("x", "links", "s", "logits")]
            drawn = in_blocks(self.network, "sample", *parts, wanted[rows], np.resize(keys, (len(rows), 2)))
            x, links = drawn[:, :, : len(self.movable)].astype(np.float32), drawn[:, :, len(self.movable) :] > 0.5
            settled = (wanted == before)[rows]
            x[settled], links[settled] = parts[0][settled], parts[1][settled]
            valid = self.model.logits({"x": x, "links": links}).argmax(axis=1) == wanted[rows]
            n_valid += valid.sum()
            distances = (links != parts[1]).sum(axis=(1, 2)) / 2 + np.abs(x - parts[0]).sum(axis=(1, 2))
            seen = set()
            for draw in np.lexsort([distances, rows]):
                row, mark = rows[draw], (rows[draw], x[draw].tobytes(), links[draw].tobytes())
                if valid[draw] and mark not in seen and len(kept := found[given.index[row]]) < n:
                    seen.add(mark)
                    old, new = (parts[0][draw], parts[1][draw]), (x[draw], links[draw])
                    kept.append(self._rebuild(given.graphs[row], old, new))
                    classes = {"before": self.model.classes[before[row]], "after": self.model.classes[wanted[row]]}
                    lines.append({"graph": given.index[row], **classes, **_nearness(old, new)})
        names = ["graph", "before", "after", "added", "deleted", "structure_proximity", "feature_proximity"]
        table, originals = pd.DataFrame(lines, columns=names), dict(zip(given.index, given.graphs, strict=True))
        return GraphExplanations(originals, found, table.set_index("graph"), n_valid / len(given) / n_draws)

    def __repr__(self) -> str:
        return f"GraphGenerator(for {self.model})"

    def _wanted(self, target: Any, before: Array) -> Array:
        codes = {label_key(label): code for code, label in enumerate(self.model.classes)}
        if label_key(target) in codes:
            return np.full(len(before), codes[label_key(target)])
        if target != "opposite" or len(codes) > 2:
            raise SettingError(f"target must be one of {listing(self.model.classes)}, or 'opposite' for two classes.")
        return 1 - before

    def _rebuild(self, original: nx.Graph, old: Sequence[Array], new: Sequence[Array]) -> nx.Graph:
        """A copy with the changes made. What does not change keeps its attributes."""
        graph, nodes, encoder = original.copy(), list(original), self.model.encoder
        for first, second in np.argwhere(np.triu(old[1] != new[1])):
            (graph.add_edge if new[1][first, second] else graph.remove_edge)(nodes[first], nodes[second])
        for place, term in np.argwhere(old[0] != new[0]):
            column = encoder.columns[encoder.term_sources()[term - 1]]
            graph.nodes[nodes[place]][column.name] = column.mean + column.sd * float(new[0][place, term])
        return graph

    def _skeleton(self, rng: np.random.Generator) -> Generator:
        n_auxiliary = inputs(self.auxiliary, np.empty((0, len(self.auxiliary.columns)))).shape[1]
        return Generator(self.model.network, self.movable, n_auxiliary, self.width, self.n_nodes, rng)


@dataclass(frozen=True, kw_only=True)
class CLEAR(Training):
    """A generator of counterfactual graphs, trained once and then used on graphs that it never saw.

    A variational auto-encoder learns to give back a graph as near as it can to its input, while the frozen classifier
    must put it in the wanted class. Edges are added and deleted, and the nodes' numeric features may move.

    Parameters
    ----------
    alpha : float, default 5
        How much the wanted class counts against nearness.
    decoder : {"edits", "whole"}, default "edits"
        "edits" decides which pairs of the input to change. "whole" is the published decoder, which draws every pair
        afresh from the latent code. It strays much further, and needs nodes to come in an order that has a meaning.

    Assumptions
    -----------
    It explains the model. ``auxiliary`` variables pull the "whole" decoder towards graphs that are usual at those
    values, but nothing ensures that a result obeys causal rules, or those of chemistry.

    References
    ----------
    Ma, Guo, Mishra, Zhang and Li (2022), NeurIPS.

    Examples
    --------
    >>> from elsewise.datasets import community_graphs
    >>> from elsewise.trust import GraphClassifier
    >>> graphs = community_graphs(400)
    >>> model = GraphClassifier(max_steps=200).fit(graphs[:350], label="label", features=["block", "score"])
    >>> generator = CLEAR(max_steps=250).fit(model, graphs[:350], auxiliary=["s"])
    >>> found = generator.explain(graphs[350])
    >>> bool(model.predict(found.graphs[0])[0] != model.predict(graphs[350])[0])
    True
    """

    alpha: float = 5.0
    decoder: str = "edits"
    learning_rate: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("alpha", self.alpha, 0, 1e6)
        require_choice("decoder", self.decoder, ["edits", "whole"])

    def fit(
        self, model: GraphModel, graphs: Any, *, auxiliary: Sequence[str] = (), immutable: Sequence[str] = ()
    ) -> GraphGenerator:
        """``auxiliary`` are keys of each graph's ``graph`` dict: known causes of the graph, which stay as they are.

        ``immutable`` are features of the nodes that must not move. Categories, features with gaps and whole numbers
        never do.
        """
        if not isinstance(model, GraphModel):
            raise SettingError(f"model must be what GraphClassifier().fit returns, not a {type(model).__name__}.")
        given, rng = GraphList.read(graphs), np.random.default_rng(self.random_state)
        if len(given) < FEWEST_LABELS:
            raise DataError(f"CLEAR learns from at least {FEWEST_LABELS} graphs, and was given {len(given)}.")
        causes, movable = (
            attribute_encoder(given.attributes(), auxiliary, "auxiliary"),
            _movable(model, given, immutable),
        )
        columns = _columns(given, model, causes, None)
        n_nodes = columns["x"].shape[1] if self.decoder == "whole" else None
        network = Generator(model.network, movable, columns["s"].shape[1], self.width, n_nodes, rng)
        feed = graph_feed(columns, columns["logits"].argmax(axis=1), rng, alpha=np.float32(self.alpha))
        learned = self._train(network, feed, rng)
        return GraphGenerator(
            **learned, model=model, auxiliary=causes, movable=movable, width=self.width, n_nodes=n_nodes
        )


def _columns(given: GraphList, model: GraphModel, auxiliary: Encoder, n_nodes: int | None) -> dict[str, Array]:
    if n_nodes and (largest := max(map(len, given.graphs))) > n_nodes:
        raise DataError(f"A graph has {largest} nodes, and this decoder draws at most {n_nodes}. Use decoder='edits'.")
    stack = given.stack(model.encoder, n_nodes or 1)
    s = inputs(auxiliary, auxiliary.encode(given.attributes()).x)
    return stack | {"s": s, "logits": model.logits(stack).astype(np.float32)}


def _movable(model: GraphModel, given: GraphList, immutable: Sequence[str]) -> Array:
    if isinstance(immutable, str):
        raise SettingError(f"immutable must be a list, such as [{immutable!r}].")
    encoder = model.encoder
    x = encoder.encode(given.node_table()).x
    free = (x != np.round(x)).any(axis=0) & np.array([not column.n_missing for column in encoder.columns], bool)
    free[[encoder.find(name) for name in immutable]] = False
    terms = free[encoder.term_sources()]
    return np.pad(terms, (1, model.n_inputs - 1 - len(terms))).astype(np.float32)


def _nearness(old: Sequence[Array], new: Sequence[Array]) -> dict[str, float]:
    """The proximities are the share of pairs that stay as they were, and the cosine of the encoded features."""
    added, deleted, n_nodes = (new[1] & ~old[1]).sum() // 2, (old[1] & ~new[1]).sum() // 2, old[0][:, 0].sum()
    first, second = old[0][:, 1:].ravel(), new[0][:, 1:].ravel()
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return {
        "added": added,
        "deleted": deleted,
        "structure_proximity": 1 - (added + deleted) / max(n_nodes * (n_nodes - 1) / 2, 1),
        "feature_proximity": float(first @ second / lengths) if lengths else 1.0,
    }
