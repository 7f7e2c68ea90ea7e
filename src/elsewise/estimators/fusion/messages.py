"""The two messages that `FACE` exchanges: the target's invitation, and a site's summary."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError
from elsewise.core.sample import Sample
from elsewise.core.storage import FilePath, atomic_path
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.terms import require_few_terms

Message = dict[str, Any]
MOST_MESSAGE_BYTES = 1_000_000
# A mean over fewer rows than this could give one of them away.
FEWEST_ROWS_PER_LEVEL = 5
MOST_TERMS = 100


class Invitation(NamedTuple):
    treatment: Treatment
    encoder: Encoder
    means: Array
    fingerprint: str


def invitation_of(sample: Sample) -> Message:
    encoder = sample.schema.encoder
    require_few_terms(encoder, MOST_TERMS, "AIPW on the target alone")
    for column, values in zip(encoder.columns, sample.x.T, strict=True):
        if column.levels and (fewest := np.bincount(values.astype(int)).min()) < FEWEST_ROWS_PER_LEVEL:
            raise DataError(
                f"A level of {column.name!r} has {fewest} rows, and sending it could identify them. Merge rare levels."
            )
    columns = [
        asdict(column) | {key: float(f"{getattr(column, key):.9g}") for key in ("typical", "mean", "sd")}
        for column in encoder.columns
    ]
    return {
        "arms": list(sample.schema.treatment.arms),
        "columns": columns,
        "means": (sample.design().mean(axis=0).round(9) + 0.0).tolist(),
    }


def read_invitation(message: Message | FilePath) -> Invitation:
    found = _receive(message, {"arms", "columns", "means"})
    try:
        encoder = Encoder(tuple(Column(**column | {"levels": tuple(column["levels"])}) for column in found["columns"]))
        means = _finite(found["means"], len(encoder.term_sources()))
        return Invitation(Treatment("", "binary", tuple(found["arms"])), encoder, means, _fingerprint(found))
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"The invitation is damaged: {error}. Have it sent again.") from error


def read_summary(message: Message | FilePath, invitation: Message, site: str) -> Message:
    found = _receive(message, {"invitation", "n", "effect", "variance", "slopes"})
    if found["invitation"] != _fingerprint(invitation):
        raise DataError(f"Site {site!r} answered another invitation than this target's. Send it the current one.")
    try:
        n, effect, variance = _finite([found["n"], found["effect"], found["variance"]], 3)
        if n < 1 or variance < 0:
            raise ValueError("its size or its variance is impossible")
        slopes = _finite(found["slopes"], len(invitation["means"]))
    except (TypeError, ValueError) as error:
        raise DataError(f"The summary of site {site!r} is damaged: {error}. Have it sent again.") from error
    return {"n": int(n), "effect": effect, "variance": variance, "slopes": slopes}


def send(message: Message, path: FilePath | None) -> Message:
    if path is not None:
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(message, indent=1), encoding="utf-8")
    return message


def _receive(message: Message | FilePath, keys: set[str]) -> Message:
    found: Any = message
    if not isinstance(message, dict):
        try:
            if Path(message).stat().st_size > MOST_MESSAGE_BYTES:
                raise ValueError(f"it is past the limit of {MOST_MESSAGE_BYTES:,} bytes")
            found = json.loads(Path(message).read_bytes())
        except (OSError, TypeError, ValueError, RecursionError) as error:
            raise DataError(f"Could not read the message {str(message)!r}: {error}. Have it sent again.") from error
    if not isinstance(found, dict) or found.keys() != keys:
        raise DataError(
            f"Expected a FACE message with {sorted(keys)}. Check that invitations and summaries are not swapped."
        )
    return found


def _finite(values: Any, count: int) -> Array:
    numbers = np.array(values, float)
    if numbers.shape != (count,) or not np.isfinite(numbers).all():
        raise ValueError(f"{count} finite numbers were expected")
    return numbers


def _fingerprint(message: Message) -> str:
    return hashlib.sha256(json.dumps(message, sort_keys=True).encode()).hexdigest()
