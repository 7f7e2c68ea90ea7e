"""A log of actions and rewards, and policies over its actions, as arrays in an order that depends only on content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import fold, label_key, plain_label, read_labels, require_numbers
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, OverlapError, SettingError, listing
from elsewise.core.reading import find_column, read_table
from elsewise.trust.recommend.exposure import read_chances

FEWEST_ROWS = 50
FEWEST_CLUSTERS = 10


@dataclass(frozen=True)
class Log:
    """``x`` is the encoded context. ``policy`` and ``logging`` have a column per label of ``actions``.

    ``chance`` is the logged action's propensity, if known, and ``logging`` every action's, if those are.
    """

    names: tuple[str, str]
    actions: list[Label]
    action: Array
    reward: Array
    cluster: Array
    encoder: Encoder
    x: Array
    policy: sparse.csr_array
    chance: Array | None
    logging: sparse.csr_array | None

    def __len__(self) -> int:
        return len(self.action)

    def at_logged(self, table: sparse.csr_array) -> Array:
        return table[np.arange(len(self)), self.action]


def read_log(
    table: Any, policy: Any, action: str, reward: str, propensity: Any, context: Sequence[str], cluster: str | None
) -> Log:
    if isinstance(context, str):
        raise SettingError(f"context must be a list of columns, such as [{context!r}].")
    roles = [action, reward, *sorted(context, key=fold), *([propensity] if isinstance(propensity, str) else [])]
    if len({fold(name) for name in roles}) < len(roles):
        raise DataError(f"One column has two roles among {listing(roles)}. Give each role a column of its own.")
    frame = read_table(table, roles)
    if len(frame) < FEWEST_ROWS:
        raise DataError(f"The log has {len(frame)} rows, and at least {FEWEST_ROWS} are needed.")
    codes, actions = _labels(find_column(frame, action))
    rewards = require_numbers(find_column(frame, reward), "the reward")
    _refuse_gaps(find_column(frame, reward), np.isnan(rewards), "Write 0 where nothing happened, or remove the rows.")
    clusters = None if cluster is None else _labels(find_column(frame, cluster))[0]
    if clusters is not None and clusters.max() + 1 < FEWEST_CLUSTERS:
        raise DataError(f"Column {cluster!r} has {clusters.max() + 1} clusters; an interval needs {FEWEST_CLUSTERS}.")
    learned = [Column.learn(find_column(frame, name)) for name in sorted(context, key=fold)]
    wanted = _over(actions, *_probabilities(frame, policy, "policy"), action)
    chance, logging = None, None
    if isinstance(propensity, str):
        chance = read_chances(find_column(frame, propensity))
    elif propensity is not None:
        logging = _over(actions, *_probabilities(frame, propensity, "propensity"), None)
        chance = read_chances(pd.Series(logging[np.arange(len(frame)), codes], frame.index, name="propensity"))
    keys = [wanted @ np.sqrt(np.arange(2, len(actions) + 2)), chance, clusters, rewards, codes]
    order = np.lexsort([key for key in keys if key is not None] + [values for _, values in learned[::-1]])
    return Log(
        (action, reward),
        actions,
        codes[order],
        rewards[order],
        np.arange(len(frame)) if clusters is None else clusters[order],
        Encoder(tuple(column for column, _ in learned)),
        np.column_stack([np.empty((len(frame), 0)), *(values[order] for _, values in learned)]),
        wanted[order],
        None if chance is None else chance[order],
        None if logging is None else logging[order],
    )


def _probabilities(frame: pd.DataFrame, policy: Any, role: str) -> tuple[sparse.csr_array, list[Label]]:
    """Each row's probability of each action, and those actions, from any of the ways to give a policy."""
    if isinstance(policy, str):
        policy = find_column(frame, policy)
    elif isinstance(policy, Mapping):
        cells = {
            key: each if isinstance(each, Real) else find_column(frame, each).array for key, each in policy.items()
        }
        policy = pd.DataFrame(cells, frame.index)
    elif not isinstance(policy, pd.Series | pd.DataFrame) and callable(call := getattr(policy, "assign", policy)):
        policy = call(frame.copy())
    if isinstance(policy, list | np.ndarray) and np.shape(policy) == (len(frame),):
        policy = pd.Series(policy, frame.index, name=role)
    if not isinstance(policy, pd.Series | pd.DataFrame):
        raise SettingError(
            f"{role} must give an action for each of the {len(frame):,} rows (a column's name, or a Series), or their "
            f"probabilities (a frame with a column per action, or a dict), not this {type(policy).__name__}."
        )
    if not policy.index.equals(frame.index):
        if not (policy.index.is_unique and frame.index.is_unique and frame.index.isin(policy.index).all()):
            raise DataError(f"The index of {role} does not match the log's. Give it a row for each row of the log.")
        policy = policy.loc[frame.index]
    if isinstance(policy, pd.Series):
        codes, labels = _labels(policy)
        return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))), labels
    table = np.zeros(policy.shape, order="F")
    for j, (_, column) in enumerate(policy.items()):
        table[:, j] = require_numbers(column, f"a probability in {role}")
    if (bad := ~((np.abs(table.sum(axis=1) - 1) < 0.011) & (table >= 0).all(axis=1))).any():
        raise DataError(
            f"The probabilities of {role} must be at least 0 and add up to 1, but at index "
            f"{listing(frame.index[bad][:1].tolist())} they are {listing(table[bad][0].tolist())}. Correct them."
        )
    table /= table.sum(axis=1, keepdims=True)
    return sparse.csr_array(table), [plain_label(label) for label in policy.columns]


def _over(actions: list[Label], table: sparse.csr_array, labels: list[Label], column: str | None) -> sparse.csr_array:
    """The table with a column per logged action. Others are dropped, or refused if the log's ``column`` is named."""
    known = {label_key(label): k for k, label in enumerate(actions)} | {f"={a}": k for k, a in enumerate(actions)}
    places = np.array([known.get(f"={label}", known.get(label_key(label), -1)) for label in labels])
    if column is not None and (lost := (places < 0) * table.mean(axis=0)).any():
        raise OverlapError(
            f"The policy takes {listing([labels[j] for j in np.flatnonzero(lost)], 5)} {100 * lost.sum():.3g}% of the "
            f"time, but column {column!r} holds only {listing(actions, 8)}. The log cannot say what those would earn: "
            "keep the policy to the logged actions, or log some traffic with the new ones."
        )
    kept = np.flatnonzero(places >= 0)
    return table @ sparse.csr_array((np.ones(len(kept)), (kept, places[kept])), (len(labels), len(actions)))


def _labels(column: pd.Series) -> tuple[Array, list[Label]]:
    codes, labels = read_labels(column)
    _refuse_gaps(column, codes < 0, "Fill those in, or remove the rows.")
    return codes, labels


def _refuse_gaps(column: pd.Series, missing: Array, remedy: str) -> None:
    if missing.any():
        raise DataError(
            f"Column {column.name!r} is empty in {missing.sum():,} rows (first at index "
            f"{listing(column.index[missing][:1].tolist())}). {remedy}"
        )
