"""The columns of a linear model: each covariate once, or the terms of a user's formula."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, SettingError, listing, suggestion
from elsewise.core.sample import Sample

CELLS_PER_BLOCK = 1_000_000
LEAST_VARIANCE = 1e-11
MOST_TERMS = 1_000


def check_terms(terms: Any) -> None:
    if terms is not None and (not isinstance(terms, str) or "~" in terms):
        raise SettingError(f"terms must be the right side of a formula, such as 'age + I(age**2)', not {terms!r}.")


def require_few_terms(encoder: Encoder, most: int = MOST_TERMS, instead: str = "AIPW or TMLE") -> None:
    """Refuse, before any table is built, covariates that make more than ``most`` terms."""
    if len(sources := encoder.term_sources()) > most:
        widest = np.bincount(sources)
        blame = f" ({encoder.names[widest.argmax()]!r} makes {widest.max():,})" if widest.max() > 2 else ""
        raise DataError(
            f"The covariates make {len(sources):,} terms{blame}, and this method takes at most {most:,}. "
            f"Merge the levels of wide categories, name fewer covariates, or use {instead}."
        )


def term_table(sample: Sample, terms: str | None) -> tuple[Array, list[str]]:
    """A scale-free matrix without gaps and without an intercept, and the names of its columns."""
    if terms is None:
        return sample.design(), sample.schema.encoder.term_names()
    return _evaluate(terms, sample.schema.encoder.decode(sample.x))


def term_blocks(sample: Sample, terms: str | None, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Positions and their terms, a few at a time, so that a large table is never copied whole."""
    if terms is not None:
        # A formula's splines and levels depend on all the rows.
        yield rows, sample.remember(("terms", terms), lambda: term_table(sample, terms)[0])[rows]
        return
    encoder = sample.schema.encoder
    for block in np.array_split(rows, 1 + len(rows) * len(encoder.term_sources()) // CELLS_PER_BLOCK):
        yield block, encoder.design(sample.x[block])


def terms_by_arm(sample: Sample, terms: str | None) -> Array | None:
    """If the formula names the treatment, a `basis` for every row under each arm in turn: (arms, rows, columns)."""
    treatment = sample.schema.treatment
    if terms is None or treatment.name not in _variables(terms):
        return None
    frame = pd.concat([sample.schema.encoder.decode(sample.x)] * sample.n_arms, ignore_index=True)
    codes = np.repeat(np.arange(sample.n_arms), len(sample))
    frame[treatment.name] = codes if sample.n_arms == 2 else pd.Categorical.from_codes(codes, treatment.arms)
    table = np.column_stack([_evaluate(terms, frame)[0], codes[:, None] == np.arange(1, sample.n_arms)])
    return basis(table).reshape(sample.n_arms, len(sample), -1)


def whitening(covariance: Array) -> Array:
    """The matrix that maps to uncorrelated columns of variance 1, dropping any that repeat the others."""
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > LEAST_VARIANCE * variances.max(initial=0)
    return directions[:, kept] / np.sqrt(variances[kept])


def basis(table: Array) -> Array:
    """An intercept and uncorrelated columns that span the same models as ``table``, which must be scale-free."""
    if table.shape[1] > MOST_TERMS:
        raise DataError(
            f"The covariates make {table.shape[1]:,} terms, and a model without a penalty takes at most "
            f"{MOST_TERMS:,}. Merge the levels of wide categories, or use AIPW or TMLE."
        )
    mean = table.mean(axis=0)
    mapping = whitening(table.T @ table / len(table) - np.outer(mean, mean))
    design = table @ np.column_stack([np.zeros(len(mean)), mapping])
    design += np.append(1, -mean @ mapping)
    return design


def _variables(terms: str) -> set[str]:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        return set(map(str, Formula(terms).required_variables))
    except (FormulaicError, SyntaxError) as error:
        raise SettingError(f"terms={terms!r} is not a formula: {str(error).splitlines()[0]}") from error


def _evaluate(terms: str, frame: pd.DataFrame) -> tuple[Array, list[str]]:
    from formulaic import model_matrix
    from formulaic.errors import FormulaicError

    for name in sorted(_variables(terms) - set(frame)):
        raise SettingError(f"terms names {name!r}, which is not a covariate that varies. {suggestion(name, frame)}")
    gaps = frame.loc[:, frame.isna().any()].isna()
    filled = frame.fillna({name: frame[name].median() for name in gaps})
    try:
        with np.errstate(all="ignore"):
            matrix = model_matrix(terms, filled, na_action="ignore", context={})
        used = [name for name in gaps if name in matrix.model_spec.variables]
        table = pd.concat([pd.DataFrame(matrix), gaps[used].add_suffix(" = (missing)")], axis=1).astype(float)
    except (FormulaicError, TypeError, ValueError) as error:
        raise SettingError(f"terms={terms!r} cannot be worked out: {str(error).splitlines()[0]}") from error
    if broken := list(table.columns[~np.isfinite(table).all()]):
        raise DataError(f"The terms {listing(broken)} are undefined or infinite in some rows. Shift or remove them.")
    table = table.loc[:, table.max() > table.min()]
    return ((table - table.mean()) / table.std(ddof=0)).to_numpy(), list(table)
