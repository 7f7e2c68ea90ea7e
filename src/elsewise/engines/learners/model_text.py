"""LightGBM trusts its model text, and a wrong index in it ends the process. A file's text is checked and rewritten."""

import re

import numpy as np

from elsewise.core.arrays import Array

_CATEGORICAL = 1


def bare_model(text: str) -> str:
    """A model of only the lines that raw predictions need, written anew from numbers that were checked."""
    header, *trees = map(_entries, re.split(r"^Tree=\d+$", text.partition("\nend of trees")[0], flags=re.MULTILINE))
    n_features = len(header["feature_names"].split())
    if not (trees and n_features):
        raise ValueError("a boosted model is empty")
    lines = ["tree", "num_class=1", "label_index=0", f"max_feature_idx={n_features - 1}"]
    lines += [_line("feature_names", np.arange(n_features)), _line("feature_infos", np.full(n_features, "none")), ""]
    for number, tree in enumerate(trees):
        lines += [f"Tree={number}", *(_line(*entry) for entry in _checked(tree, n_features).items()), ""]
    return "\n".join([*lines, "end of trees\n"])


def _entries(block: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line)


def _line(key: str, values: Array) -> str:
    return f"{key}={' '.join(map(str, values.tolist()))}"


def _checked(entries: dict[str, str], n_features: int) -> dict[str, Array]:
    def read(key: str, kind: type, count: int) -> Array:
        tree[key] = np.array(entries[key].split(), kind)
        if len(tree[key]) != count or np.isnan(tree[key]).any():
            raise ValueError(f"a boosted tree has the wrong {key}")
        return tree[key]

    tree: dict[str, Array] = {}
    n_leaves, n_sets = int(read("num_leaves", np.uint16, 1)[0]), int(read("num_cat", np.uint16, 1)[0])
    sound = np.isfinite(read("leaf_value", float, n_leaves)).all()
    sound &= (read("split_feature", np.uint32, n_leaves - 1) < n_features).all()
    for side in ("left_child", "right_child"):
        # A later node, so that no path can loop, or the complement of a leaf's number.
        child = read(side, np.int32, n_leaves - 1)
        sound &= np.where(child < 0, ~child < n_leaves, (child > np.arange(len(child))) & (child < len(child))).all()
    # The threshold of a split on a category is the number of its set of levels.
    sets = read("threshold", float, n_leaves - 1)[read("decision_type", np.int8, n_leaves - 1) & _CATEGORICAL > 0]
    sound &= ((sets >= 0) & (sets < n_sets)).all()
    if n_sets:
        bounds = read("cat_boundaries", np.uint32, n_sets + 1)
        sound &= (bounds[:-1] <= bounds[1:]).all()
        read("cat_threshold", np.uint32, bounds[-1])
    if not sound:
        raise ValueError("a boosted tree points outside itself")
    return tree
