import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from elsewise.core.folders import ParquetFolder
from elsewise.core.reading import read_table
from elsewise.distributed import keys
from elsewise.engines.trees.forest import grow_forest
from elsewise.engines.trees.refill import Skeleton, refilled
from tests.designs import as_data, confounded


@given(st.integers(0, 40), st.integers(1, 15), st.integers(1, 50))
def test_parts_hold_each_row_once(tmp_path_factory, n_rows, group_size, most_rows):
    folder = tmp_path_factory.mktemp("rows")
    pd.DataFrame({"a": np.arange(n_rows)}).to_parquet(folder / "a.parquet", row_group_size=group_size)
    frames = [part.frame() for part in ParquetFolder.open(folder).parts(most_rows)]
    assert max(map(len, frames)) <= most_rows
    assert pd.concat(frames).a.tolist() == pd.concat(frames).index.tolist() == list(range(n_rows))
    assert read_table(folder).a.tolist() == list(range(n_rows))


@given(st.lists(st.lists(st.integers(0, 5), max_size=12), min_size=1, max_size=5), st.integers(1, 3))
def test_copies_are_numbered_across_parts(contents, n_buckets):
    parts = [keys.mixed(np.array(rows, np.uint64), 0) for rows in contents]
    counted = [np.unique(part, return_counts=True) for part in parts]
    buckets = [keys._merge([keys._bucket(each, k, n_buckets) for each in counted]) for k in range(n_buckets)]
    earlier = [keys._join([bucket[1 + place] for bucket in buckets]) for place in range(len(parts))]
    numbers = np.concatenate([keys.copy_numbers(*each) for each in zip(parts, earlier, strict=True)])
    everything = [row for rows in contents for row in rows]
    assert numbers.tolist() == [everything[:place].count(row) for place, row in enumerate(everything)]


def test_a_value_hashes_alike_in_any_type():
    numbers = [pd.Series([1, 0, None], dtype=kind) for kind in ("float32", "Int64", "boolean")]
    words = [pd.Series(["a", "b", None], dtype=kind) for kind in (object, "string", "category")]
    for columns in (numbers, words):
        hashes = {tuple(keys.hash_cells(column)) for column in columns}
        assert len(hashes) == 1 and len(set(*hashes)) == 3


def test_a_forest_refilled_from_its_own_rows_in_parts_is_itself():
    sample = as_data(confounded(900)).sample
    values, w = np.column_stack([sample.t - 0.4, sample.y]), np.random.default_rng(0).uniform(1, 9, 900)
    forest = grow_forest(sample.x, sample.schema.encoder, values[:, :1], sample.y, w, sample.cluster, n_trees=20)
    skeleton, parts = Skeleton.of(forest, 0), [slice(0, 200), slice(200, None)]
    sums = sum(skeleton.leaf_sums(sample.x[rows], values[rows], w[rows], sample.cluster[rows]) for rows in parts)
    again = refilled(forest, sums, sample.x, sample.cluster)
    np.testing.assert_allclose(again.predict(sample.x), forest.predict(sample.x), atol=1e-4)


def test_folders_names_become_columns_and_may_be_missing(tmp_path):
    pd.DataFrame({"day": pd.array([3, None, 4], "Int64"), "a": [0, 1, 2]}).to_parquet(tmp_path, partition_cols=["day"])
    (tmp_path / "_SUCCESS").touch()
    np.testing.assert_array_equal(read_table(tmp_path).sort_values("a").day.astype(float), [3, np.nan, 4])
