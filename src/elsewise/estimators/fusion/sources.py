"""Put one source's rows in the terms of another."""

from elsewise.core.cells import label_key
from elsewise.core.encoding import Encoder, Rows
from elsewise.core.errors import DataError, listing
from elsewise.core.sample import Sample
from elsewise.core.treatment import Treatment


def require_same_arms(first: Treatment, second: Treatment) -> None:
    if list(map(label_key, first.arms)) != list(map(label_key, second.arms)):
        raise DataError(
            f"The sources' arms differ, control first: {listing(first.arms)} and {listing(second.arms)}. "
            "Give them the same labels and the same control."
        )


def encoded_as(encoder: Encoder, sample: Sample, unseen: str = "error") -> Rows:
    """The sample's covariates, encoded as another source's were."""
    if absent := [
        name for name in encoder.names if name.casefold() not in map(str.casefold, sample.schema.encoder.names)
    ]:
        raise DataError(
            f"One source lacks the covariates {listing(absent)}, or they never vary in it. Use ones that all share."
        )
    return encoder.encode(sample.schema.encoder.decode(sample.x), unseen)
