"""`CounterfactualExplainer`: the least changes to a row that would change a classifier's verdict."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.errors import DataError, SettingError, import_extra, listing, require_between, require_count
from elsewise.core.reading import find_column, read_table
from elsewise.core.roles import Names, as_list
from elsewise.core.threads import progress
from elsewise.engines.learners.folds import thin
from elsewise.trust.explain import showing
from elsewise.trust.explain.blackbox import LEAST_MARGIN, BlackBox, Goal, input_names, stated_inputs
from elsewise.trust.explain.search import RowSearch, Wishes
from elsewise.trust.explain.space import Space
from elsewise.trust.inputs import content_order, graph_of, has_types, pick, read_rows, structural_model, with_types

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from elsewise.trust.explain.consequences import Consequences

MOST_EXAMPLES, N_CHECKED = 2_000, 200
N_PEERS, N_SEEDS, N_NEIGHBOURS = 100, 24, 5
MOST_FEATURES = 1_000
MOST_PER_ROW = 100
# Rows times features that are searched together.
BATCH_CELLS = 1_000


@dataclass
class _Case:
    """One row's search. ``peers`` are the nearest of the table's rows that meet its goal."""

    row: Array
    goal: Goal
    bounds: tuple[Array, Array]
    noise: dict[str, Array]
    free: Array
    peers: Array
    search: RowSearch
    batches: Iterator[Array]


class CounterfactualExplainer:
    """Find small, different changes to a row that would each make a classifier decide otherwise.

    Parameters
    ----------
    model : fitted classifier or pipeline, or a function of a frame
        A function returns labels, the probability of class 1, or a column of probabilities per class.
    table : path or table
        Rows like those that the model learned from. They give the types, scales, levels and default ranges.
    immutable, increasing, decreasing : list of str
        Features that cannot change, can only rise, or can only fall.
    ranges : dict
        ``(low, high)`` for a number, or a list of levels. Every answer lies inside, even if its row does not.
    categorical : list of str
        Features whose numbers are codes.
    order : dict
        The levels of a one-way category, lowest first.
    causal : StructuralModel, or a graph to fit one to ``table``
        A change then brings its effects with it, and only the change itself is paid for. A feature with a cause that
        can change moves only as its causes make it, unless it is listed in ``actionable``.
    sparsity, plausibility, diversity : float
        What is added to the distance: per feature changed, and per unit of mean distance to the five nearest rows of
        the wanted class; and the reward for answers that are unlike each other.
    gradients : bool
        The model is a JAX function of a matrix with the table's columns, and its gradient guides the search.
    effort : int
        Multiplies the number of rounds, which is bounded whether or not an answer exists.

    Assumptions
    -----------
    An answer explains the model. It says what would happen to a person only if the model is right about effects and
    ``causal`` is right too. The search can miss a small region, so "none found" is not a proof.

    References
    ----------
    Wachter, Mittelstadt and Russell (2017). Mothilal, Sharma and Tan (2020). Mahajan, Tan and Sharma (2019).

    Examples
    --------
    >>> import pandas as pd
    >>> from elsewise.trust import CounterfactualExplainer
    >>> table = pd.DataFrame({"age": [25, 40, 60], "income": [20, 50, 90], "debt": [30, 10, 0]})
    >>> def approve(rows):
    ...     return rows.income - 2 * rows.debt + rows.age >= 80
    >>> CounterfactualExplainer(approve, table, immutable=["age"]).explain(table.loc[[1]], n=2)
       age  income  debt
    1   40      60    10
    1   40      50     5
    """

    def __init__(
        self,
        model: Any,
        table: Any,
        immutable: Names = None,
        ranges: Mapping[str, Any] | None = None,
        *,
        increasing: Names = None,
        decreasing: Names = None,
        categorical: Names = None,
        order: Mapping[str, Sequence[Any]] | None = None,
        causal: Any = None,
        actionable: Names = None,
        sparsity: float = 0.1,
        plausibility: float = 0.1,
        diversity: float = 1.0,
        gradients: bool = False,
        effort: int = 1,
        random_state: int = 0,
    ) -> None:
        for name, weight in {"sparsity": sparsity, "plausibility": plausibility, "diversity": diversity}.items():
            require_between(name, weight, 0, 1000)
        require_count("effort", effort)
        require_count("random_state", random_state, 0)
        if not all(isinstance(each or {}, Mapping) for each in (ranges, order)):
            raise SettingError("ranges and order must be dicts by feature, such as {'hours': (20, 60)}.")
        self.sparsity, self.plausibility, self.diversity = sparsity, plausibility, diversity
        self.effort, self.random_state = effort, random_state
        whole = read_rows(table, stated_inputs(model))
        inputs = input_names(model, whole.columns)
        frame = _feature_table(whole, inputs, causal)
        if not has_types(table):
            frame = with_types(frame, frame.columns, _used(whole, frame, as_list(categorical)))
        self.features = list(frame.columns)
        roles = {"immutable": immutable, "increasing": increasing, "decreasing": decreasing, "categorical": categorical}
        named = {role: _used(whole, frame, as_list(names)) for role, names in roles.items()}
        self._space = Space.learn(frame, ranges or {}, order or {}, **named)
        self._consequences = self._read_causes(causal, whole, _used(whole, frame, as_list(actionable)))
        self._jax = self._differentiate(model) if gradients else None
        self._box = BlackBox(self._jax or model, inputs)
        # A model that was fitted without the incomplete rows may refuse them.
        x = self._space.encode(whole_rows if 2 * len(whole_rows := frame.dropna()) >= len(frame) else frame)
        examples = x[thin(content_order(*x.T), MOST_EXAMPLES)]
        scores, self._labels = self._box.assess(shown := self._space.decode(examples))
        # If the verdict is not the highest score, that shows where the two best scores are closest.
        doubtful = np.arange(1) if scores is None else np.diff(np.sort(scores)[:, -2:])[:, 0].argsort()[:N_CHECKED]
        self._scores_decide = bool((self._box.labels(shown.iloc[doubtful]) == self._labels[doubtful]).all())
        self._labels = self._labels if self._scores_decide else self._box.labels(shown)
        self._typical = np.array([np.median(f.landmarks) if len(f.landmarks) else 0 for f in self._space.features])
        self._examples = self._filled(examples)

    def explain(self, rows: Any, target: Any = "opposite", n: int = 4) -> pd.DataFrame:
        """Up to ``n`` lines for each row, cheapest first, indexed by the label of the row that they explain.

        ``target`` is a class, or "opposite" for any class but the row's own. A row that has its target already comes
        back unchanged. Rows with no answer are named in a warning, and in the result's ``attrs["not_found"]``.
        """
        require_count("n", n)
        require_between("n", n, 1, MOST_PER_ROW)
        index, x = self._read(rows)
        goals, size = self._goals(x, target), max(BATCH_CELLS // x.shape[1], 1)
        found: list[Array] = []
        for start in progress(range(0, len(x), size), "Searching", -(-len(x) // size)):
            found += self._explain_batch(x[start : start + size], goals[start : start + size], n)
        counts = np.array(list(map(len, found)), int)
        lines = self._space.decode(np.vstack([x[:0], *found]))[self.features].set_axis(index.repeat(counts))
        lines.attrs["not_found"] = lacking = index[counts == 0].tolist()
        if lacking:
            warnings.warn(
                f"No counterfactual was found for {len(lacking):,} of {len(x):,} rows ({listing(lacking, 5)}). "
                "Free a feature, widen a range, or raise effort.",
                stacklevel=2,
            )
        return lines

    def metrics(self, rows: Any, counterfactuals: Any, target: Any = "opposite", n: int = 4) -> pd.Series:
        """Score any method's answers, when ``n`` were asked for each row.

        ``validity`` is distinct lines that reach the target, over those asked for. The rest are means over those
        lines: ``proximity`` (distance), ``sparsity`` (features changed), ``diversity`` (distance within a row's set),
        ``feasibility`` (share within the constraints) and ``causal_score`` (share that obey ``causal``).
        """
        require_count("n", n)
        x, lines, owner = self._paired(rows, counterfactuals)
        goals, parts = self._goals(x, target), []
        labels = self._box.labels(self._space.decode(lines)) if len(lines) else np.zeros(0)
        for i, own in pd.Series(owner).groupby(owner).indices.items():
            valid = pd.DataFrame(lines[own][goals[i].met(labels[own])]).drop_duplicates().to_numpy()[:n]
            gaps = self._space.gaps(valid, x[i])
            apart = self._space.gaps(valid[:, None], valid).sum(axis=(1, 2))
            scores = {
                "proximity": gaps.sum(axis=1),
                "sparsity": (gaps > 0).sum(axis=1),
                "diversity": apart / (len(valid) - 1) if len(valid) > 1 else np.nan,
                "feasibility": self._space.permits(x[i], valid, self._space.bounds(x[i])),
                "causal_score": self._obeys_causes(x[i], valid),
            }
            parts.append(pd.DataFrame(scores, dtype=float))
        names = ["proximity", "sparsity", "diversity", "feasibility", "causal_score"]
        scored = pd.concat(parts) if parts else pd.DataFrame(columns=names, dtype=float)
        return pd.Series({"validity": len(scored) / max(n * len(x), 1), **scored.mean()})

    def changes(self, rows: Any, counterfactuals: Any) -> pd.DataFrame:
        """A line per change: ``option`` (from 1 for each row), ``feature``, ``before``, ``after``, ``size``."""
        x, lines, owner = self._paired(rows, counterfactuals)
        return showing.changes(self._space, x[owner], lines, read_table(counterfactuals).index)

    def plot(self, rows: Any, counterfactuals: Any) -> "Figure":
        """The first options' changes, as bars whose length is their distance."""
        return showing.plot(self.changes(rows, counterfactuals))

    def predict(self, rows: Any) -> pd.Series:
        """The model's verdict on each row."""
        index, x = self._read(rows)
        return pd.Series(self._box.labels(self._space.decode(x)) if len(x) else [], index, name="prediction")

    def _read_causes(self, causal: Any, table: pd.DataFrame, actionable: list[Any]) -> "Consequences | None":
        if causal is None:
            if actionable:
                raise SettingError("actionable needs causal. Without it, list what cannot change under immutable.")
            return None
        from elsewise.trust.explain.consequences import Consequences

        present = set(map(fold, self.features))
        hidden = [node for node in graph_of(causal).nodes if fold(node) not in present]
        model = structural_model(causal, table, hidden, random_state=self.random_state)
        return Consequences(model, self._space, set(actionable), self.random_state)

    def _differentiate(self, model: Any) -> Any:
        import_extra("jax", "neural")
        from elsewise.trust.explain.descent import JaxModel

        if words := [f.name for f in self._space.features if f.dtype.kind not in "biuf"]:
            raise SettingError(f"A JAX function takes numbers, but {listing(words)} holds labels. Give their codes.")
        return JaxModel(model)

    def _read(self, rows: Any) -> tuple[pd.Index, Array]:
        frame = (read_table if has_types(rows) else read_rows)(rows, self.features)
        if not has_types(rows):
            frame = with_types(frame, self.features, self.features)
        return frame.index, self._space.encode(frame)

    def _paired(self, rows: Any, counterfactuals: Any) -> tuple[Array, Array, Array]:
        (index, x), (labels, lines) = self._read(rows), self._read(counterfactuals)
        if not (index.is_unique and labels.isin(index).all()):
            raise DataError("Each counterfactual must be labelled with the index of one row. Give rows unique labels.")
        return x, lines, index.get_indexer(labels)

    def _goals(self, x: Array, target: Any) -> list[Goal]:
        if not (isinstance(target, str) and target == "opposite"):
            return [Goal(self._box.find_class(target, self._labels), True)] * len(x)
        return [Goal(label, False) for label in (self._box.labels(self._space.decode(x)) if len(x) else ())]

    def _filled(self, x: Array) -> Array:
        return np.where(np.isnan(x), self._typical, x)

    def _obeys_causes(self, row: Array, lines: Array) -> Array | float:
        if (causes := self._consequences) is None:
            return np.nan
        noise = {node: own.repeat(len(lines), axis=0) for node, own in causes.noise(row).items()}
        due = causes.follow(np.broadcast_to(row, lines.shape), noise, np.where(causes.bound, row, lines))
        # Another method will not hit a mechanism exactly, so a tenth of a typical deviation is forgiven.
        return self._space.gaps(due, lines)[:, causes.bound].max(axis=1, initial=0) <= 0.1

    def _open(self, row: Array, goal: Goal, n: int) -> _Case:
        space, causes = self._space, self._consequences
        low, high = bounds = space.bounds(row)
        free = np.flatnonzero(
            ((low != row) | (high != row)) & ~np.isnan(row) & ~(causes.bound if causes else np.False_)
        )
        peers = self._examples[goal.met(self._labels)]
        peers = peers[np.argsort(space.distances(self._filled(row[None]), peers)[0], kind="stable")[:N_PEERS]]
        seeds = peers[:N_SEEDS]
        if self._jax:
            moving = np.isin(np.arange(len(row)), free) & ~space.categorical
            seeds = np.vstack(
                [seeds, self._descend(row, goal, np.where(moving, low, row), np.where(moving, high, row))]
            )
        wishes = Wishes(n, self.sparsity, self.diversity, self.effort, self.random_state)
        search = RowSearch(space.select(free), row[free], low[free], high[free], wishes)
        noise = causes.noise(row) if causes else {}
        return _Case(row, goal, bounds, noise, free, peers, search, search.candidates(seeds[:, free]))

    def _descend(self, row: Array, goal: Goal, low: Array, high: Array) -> Array:
        assert self._jax and self._box.classes is not None
        space = self._space
        at = [space.names.index(name) for name in self._box.names]
        given = space.decode(row[None])[self._box.names].to_numpy(float)[0]
        # A category's code is not the number that the function takes. It is held still, so only shifts are passed on.
        limits = (given + (bound - row)[at] for bound in (low, high))
        ends = self._jax.descend(given, *limits, space.scale[at], goal.met(self._box.classes), self.random_state)
        points = np.tile(row, (len(ends), 1))
        points[:, at] += ends - given
        return points

    def _worlds(self, cases: list[_Case], points: list[Array]) -> Array:
        """The whole rows that the cases' points stand for, one case after another."""
        counts = list(map(len, points))
        rows = np.repeat([case.row for case in cases], counts, axis=0)
        acts = rows.copy()
        for case, own, block in zip(cases, points, np.split(acts, np.cumsum(counts)[:-1]), strict=True):
            block[:, case.free] = own
        if self._consequences is None:
            return acts
        noise = {node: np.concatenate([c.noise[node] for c in cases]).repeat(counts, 0) for node in cases[0].noise}
        return self._consequences.follow(rows, noise, acts)

    def _try(self, cases: list[_Case], points: list[Array]) -> None:
        """Put all the cases' points to the model in one call, and tell each search how its own fared."""
        worlds, ends = self._worlds(cases, points), np.cumsum([0, *map(len, points)])
        frame = self._space.decode(worlds)
        scores, labels = self._box.assess(frame)
        labels = labels if self._scores_decide else self._box.labels(frame)
        for case, own, start, end in zip(cases, points, ends, ends[1:], strict=False):
            valid = case.goal.met(labels[start:end])
            margin = valid - 0.5 if scores is None else self._box.margins(scores[start:end], case.goal)
            permitted = self._space.permits(case.row, worlds[start:end], case.bounds)
            valid &= permitted & ((margin > LEAST_MARGIN) | (not self._scores_decide))
            surcharge = np.zeros(len(own))
            if self.plausibility and len(case.peers) and valid.any():
                apart = self._space.distances(self._filled(worlds[start:end][valid]), case.peers)
                surcharge[valid] = self.plausibility * np.sort(apart, axis=1)[:, :N_NEIGHBOURS].mean(axis=1)
            case.search.record(own, np.where(permitted, margin, -np.inf), valid, surcharge)

    def _explain_batch(self, x: Array, goals: list[Goal], n: int) -> list[Array]:
        cases = [self._open(row, goal, n) for row, goal in zip(x, goals, strict=True)]
        while asked := [(c, points) for c in cases if (points := next(filter(len, c.batches), None)) is not None]:
            self._try([case for case, _ in asked], [points for _, points in asked])
        best = [c.search.points[sorted(c.search.choose(n), key=c.search.cost.__getitem__)] for c in cases]
        worlds, cuts = self._worlds(cases, best), np.cumsum(list(map(len, best)))[:-1]
        labels = self._box.labels(self._space.decode(worlds)) if len(worlds) else np.zeros(0)
        confirmed = [case.goal.met(own) for case, own in zip(cases, np.split(labels, cuts), strict=True)]
        if self._scores_decide and not all(map(np.all, confirmed)):
            # The model's verdict is not its highest score after all, though the table did not show it.
            self._scores_decide = False
            return self._explain_batch(x, goals, n)
        return [lines[fine] for lines, fine in zip(np.split(worlds, cuts), confirmed, strict=True)]


def _feature_table(table: pd.DataFrame, inputs: list[Any], causal: Any) -> pd.DataFrame:
    """The model's inputs, and any other columns that are causes of them."""
    causes = []
    if causal is not None:
        graph, known = graph_of(causal), set(map(fold, inputs))
        ancestors = graph.ancestors([node for node in graph.nodes if fold(node) in known]) - graph.latent
        causes = sorted(node for node in ancestors if fold(node) not in known)
    frame = pick(with_types(table, causes), [*inputs, *causes]).dropna(how="all")
    frame = frame.astype({name: kind for name, kind in frame.infer_objects().dtypes.items() if kind.kind in "iuf"})
    if frame.empty or frame.shape[1] > MOST_FEATURES:
        raise DataError(
            f"The table has {len(frame):,} rows and {frame.shape[1]:,} features. Give some rows, and from 1 to "
            f"{MOST_FEATURES:,} features."
        )
    return frame


def _used(table: pd.DataFrame, features: pd.DataFrame, names: list[Any]) -> list[Any]:
    """The features among ``names``. Another column of the table is no mistake: it never changes anyway."""
    asked = {fold(find_column(table, name).name) for name in names}
    return [name for name in features.columns if fold(name) in asked]
