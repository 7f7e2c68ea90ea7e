"""What is asked of each source: the same arms, the same covariates, and overlap."""

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key
from elsewise.core.encoding import Encoder, Rows
from elsewise.core.errors import DataError, OverlapError, listing
from elsewise.core.sample import Sample
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.losses import effect_scores


def require_same_arms(first: Treatment, second: Treatment) -> None:
    if list(map(label_key, first.arms)) != list(map(label_key, second.arms)):
        raise DataError(
            f"The sources' arms differ, control first: {listing(first.arms)} and {listing(second.arms)}. "
            "Give them the same labels and the same control."
        )


def encoded_as(encoder: Encoder, sample: Sample, unseen: str = "error") -> Rows:
    """The sample's covariates, encoded as another source's were."""
    present = set(map(str.casefold, sample.schema.encoder.names))
    if absent := [name for name in encoder.names if name.casefold() not in present]:
        raise DataError(
            f"One source lacks the covariates {listing(absent)}, or they never vary in it. Use ones that all share."
        )
    return encoder.encode(sample.schema.encoder.decode(sample.x), unseen)


def scores_for_all_rows(sample: Sample, random_state: int) -> Array:
    """Each row's doubly robust score of the effect. Raises unless overlap supports the whole source."""
    nuisances = Nuisances(sample, random_state)
    overlap.refuse_separation(sample, nuisances.propensity().values)
    if refusal := overlap.assess(sample, nuisances.propensity().values, 1, "ate")[1]:
        raise OverlapError(f"{overlap.cause_of(refusal)} Restrict the rows.")
    return effect_scores(nuisances)[:, 0]
