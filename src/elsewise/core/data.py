"""`CausalData`: a table with roles, checked and encoded once."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from elsewise.core.arrays import Label
from elsewise.core.preparation import Preparation
from elsewise.core.reading import read_table
from elsewise.core.roles import Names, Request
from elsewise.core.sample import Sample
from elsewise.core.terminal import Printable


class CausalData(Printable):
    """A table and the role of each column. It is immutable, and never alters ``table``.

    Parameters
    ----------
    table : path, or a pandas, Polars or Arrow table
        CSV, TSV, Parquet, Excel, Stata, SPSS and SAS files are read.
    treatment, outcome : str
        Column names. Rows without a treatment are left out and counted.
    covariates : list of str, or "all"
        What was known before treatment and may affect both it and the outcome. ``[]`` says that treatment was
        randomised. ``"all"`` takes every column without another role, except identifiers.
    control : label, optional
        The arm that the others are compared with. Needed unless it has a usual name, such as 0, "no" or "placebo".
    treatment_type : "binary", "arms", "dose", "factorial", "sequence", "vector" or "structured", optional
        Needed for a treatment with 3 to 10 distinct numbers and no ``control``; for a list of columns, which are
        simultaneous ("factorial"), stages in order ("sequence") or amounts ("vector"); and for a column of keys into
        texts or graphs ("structured").
    modifiers : list of str, optional
        The covariates that effects may vary with. Default: all of them.
    instruments, mediators : list of str, optional
        For the methods that use them.
    cluster : str, optional
        Rows that share this value are treated as one piece of evidence, in folds, resampling and intervals.
    weights : str, optional
        Sampling weights.
    categorical : list of str, optional
        Covariates whose numbers are codes for unordered levels.
    text : list of str, optional
        Covariates that hold free text. Each becomes up to 32 topics, by TF-IDF and SVD.
    dose : str, optional
        The amount that each row got of its arm.

    Examples
    --------
    >>> import pandas as pd, elsewise as ew
    >>> frame = pd.DataFrame({"sent": ["email", "none", "none", "email"], "spend": [9, 4, 0, 7], "age": [3, 5, 4, 6]})
    >>> ew.CausalData(frame, treatment="sent", outcome="spend", covariates=["age"])
    CausalData(4 rows; sent: email vs none; outcome spend; covariates age)
    """

    __slots__ = ("_sample",)

    def __init__(
        self,
        table: Any,
        *,
        treatment: str | Sequence[str],
        outcome: str,
        covariates: Sequence[str] | Literal["all"],
        control: Label | Mapping[str, Label] | None = None,
        treatment_type: str | None = None,
        modifiers: Names = None,
        instruments: Names = None,
        mediators: Names = None,
        cluster: str | None = None,
        weights: str | None = None,
        categorical: Names = None,
        text: Names = None,
        dose: str | None = None,
    ) -> None:
        request = Request(
            treatment, outcome, covariates, control, treatment_type, modifiers, instruments, mediators, cluster,
            weights, categorical, text, dose,
        )  # fmt: skip
        frame = read_table(table, request.names())
        self._sample = Preparation(frame, request.resolve(frame)).sample()

    @classmethod
    def from_sample(cls, sample: Sample) -> "CausalData":
        """Wrap rows that are already encoded, such as a subset or a placebo version of other data."""
        data = object.__new__(cls)
        data._sample = sample
        return data

    @property
    def sample(self) -> Sample:
        """The encoded rows that estimators work on."""
        return self._sample

    @property
    def treatment(self) -> str:
        return self._sample.schema.treatment.name

    @property
    def treatment_type(self) -> str:
        return self._sample.schema.treatment.kind

    @property
    def arms(self) -> list[Label]:
        """The control, then the other arms."""
        treatment = self._sample.schema.treatment
        return [*treatment.arms[:1], *(treatment.arms[code] for code in treatment.compared)]

    @property
    def outcome(self) -> str:
        return self._sample.schema.outcome

    @property
    def covariates(self) -> list[str]:
        return self._sample.schema.encoder.names

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out or set aside, and why."""
        return self._sample.schema.notes

    def __len__(self) -> int:
        return len(self._sample)

    def __repr__(self) -> str:
        arms = self.arms
        contrast = f"{', '.join(map(str, arms[1:]))} vs {arms[0]}" if arms else self.treatment_type
        return (
            f"CausalData({len(self):,} rows; {self.treatment}: {contrast}; outcome {self.outcome}; "
            f"covariates {', '.join(self.covariates) or 'none'})"
        )
