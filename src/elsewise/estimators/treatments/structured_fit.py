"""What a fitted `SIN` answers: the outcome under any treatment, and the effect of one against another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.cells import label_key, plain_label
from elsewise.core.errors import SettingError, listing
from elsewise.core.fit import Contrasts, Fit
from elsewise.core.results import Contrast, Estimate, Measure
from elsewise.core.sample import Sample
from elsewise.core.storage import per_row, require_rows
from elsewise.engines.nn.ensemble import Ensemble, Trained
from elsewise.estimators.treatments.structures import Reader

if TYPE_CHECKING:
    from matplotlib.figure import Figure

USUAL = "the usual treatments"
_embed_jit = eqx.filter_jit(lambda network, items: network.embed(items))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StructuredFit(Fit, Trained):
    """An ``arm`` or ``control`` is a key, or a new text, graph or vector. No ``control`` means the training rows' mix.

    Arrays have a leading axis of networks. ``embeddings`` are those of ``keys``, ``usual`` is the training rows' mean
    embedding, and ``gain`` their mean gain. 99% of them got a treatment within ``reach`` of the one expected, and
    none got one further than ``extent`` from ``usual``.
    """

    contrasts: Contrasts
    reader: Reader
    keys: tuple[Label, ...]
    embeddings: Array
    usual: Array
    gain: Array
    reach: float
    extent: float
    n_rows: int
    folds: Array | None = per_row()

    @classmethod
    def of(
        cls, ensemble: Ensemble, reader: Reader, sample: Sample, folds: Array, known: dict, items: Any, uses: Array
    ) -> "StructuredFit":
        """``known`` has the treatments by key, and ``items[uses]`` are those of the sample's rows."""
        own = _embed(ensemble, reader, items)[:, uses]
        _, gains, expected = _split(ensemble.each("parts", sample.x, folds=folds))
        fit = cls(
            origin=ensemble.origin,
            contrasts={},
            ensemble=ensemble,
            reader=reader,
            keys=tuple(known),
            embeddings=_embed(ensemble, reader, list(known.values())) if known else own[:, :0],
            usual=(usual := np.average(own, 1, sample.w)),
            gain=np.average(gains, 1, sample.w),
            reach=float(np.quantile(_distance(own, expected), 0.99)),
            extent=float(_distance(own, usual[:, None]).max()),
            n_rows=len(sample),
            folds=folds,
        )
        if known:
            pairs = [(key, None) for key in known]
        else:
            # Each column from its lowest to its highest tenth, with the others at their means.
            ends, centre = np.quantile(sample.t, [0.9, 0.1], axis=0), sample.t.mean(axis=0)
            pairs = [tuple(np.where(alone, ends, centre)) for alone in np.eye(len(centre), dtype=bool)]
        return replace(fit, contrasts={code: fit.contrast(*pair) for code, pair in enumerate(pairs, 1)})

    def contrast(self, arm: Any = None, control: Any = None) -> Contrast:
        pair = np.stack([self._embedding(arm, "arm"), self._embedding(control)], axis=1)
        value = float(self.ensemble.scale.spreads[0] * np.sum(self.gain * (pair[:, 0] - pair[:, 1]), axis=1).mean())
        names: dict[str, Any] = {"treated": self._name(arm), "control": self._name(control)}
        notes = tuple(
            f"{name} is unlike any treatment that rows got, so this is an extrapolation."
            for name, distance in zip(names.values(), _distance(pair, self.usual[:, None]), strict=True)
            if distance > 1.01 * self.extent
        )
        return Contrast(Estimate(value, estimand="ate", n=self.n_rows, uncertainty="none", notes=notes, **names))

    def all_contrasts(self) -> Contrasts:
        return dict(self.contrasts)

    def estimate(self, arm: Any = None, control: Any = None) -> Estimate:
        """The average effect of ``arm`` against ``control`` over the training rows. It has no interval."""
        return self._estimate_of(self.contrast(arm, control))

    def effects(self, rows: Any = None, arm: Any = None, control: Any = None, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's ``effect``, ``supported`` if both treatments resemble those that like rows got.

        Without ``rows``, the rows of the training table, each from the network that never saw it.
        """
        pair = [self._embedding(arm, "arm"), self._embedding(control)]
        if rows is not None:
            new = self.schema.encoder.encode(rows, unseen)
            return pd.DataFrame(self._effects(new.x, new.novel, pair), new.index)
        sample, folds = self.training_sample("effects() without rows"), require_rows(self.folds, "effects()")
        own = self._effects(sample.x, np.zeros(len(sample), bool), pair, folds)
        placed = {name: sample.on_index(values, name == "effect" and np.nan) for name, values in own.items()}
        for name, values in self._effects(sample.left_out.x, sample.left_out.novel, pair).items():
            placed[name][sample.left_out.position] = values
        return pd.DataFrame(placed, sample.index)

    def outcomes(self, rows: Any, arms: Any = None, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's outcome under each of ``arms``: a list, or a dict that names new ones. Default: every key."""
        arms = self.keys if arms is None else arms
        if not len(arms):
            raise SettingError(f"Give arms, a list of the values of {self.schema.treatment.name} to predict for.")
        names = list(arms) if isinstance(arms, Mapping) else [self._name(arm) for arm in arms]
        embedded = [self._embedding(arm) for arm in (arms.values() if isinstance(arms, Mapping) else arms)]
        new, scale = self.schema.encoder.encode(rows, unseen), self.ensemble.scale
        mean, gains, expected = _split(self.ensemble.each("parts", new.x))
        scaled = np.einsum("knf,akf->na", gains, embedded) / len(gains)
        scaled += np.mean(mean - np.sum(gains * expected, axis=2), axis=0)[:, None]
        outcomes = scale.centres + scale.spreads * scaled
        return pd.DataFrame(outcomes.clip(0, 1) if scale.binary else outcomes, new.index, names)

    def plot(self) -> "Figure":
        """The largest average effects."""
        largest = sorted(self.estimates(), key=lambda each: -abs(each.value))[: plots.MOST_TERMS_DRAWN]
        shown = {str(each.treated): Measure(each.value) for each in sorted(largest, key=lambda each: -each.value)}
        return plots.interval_plot(shown, f"Effect on {self.schema.outcome}")

    def __repr__(self) -> str:
        return f"SIN fit: effect of {self.schema.treatment.name} ({self.reader.kind}s) on {self.schema.outcome}"

    def _effects(self, x: Array, novel: Array, pair: list[Array], folds: Array | None = None) -> dict[str, Array]:
        _, gains, expected = _split(self.ensemble.each("parts", x, folds=folds))
        effects = self.ensemble.scale.spreads * np.einsum("knf,kf->kn", gains, pair[0] - pair[1])
        near = [_distance(each[:, None], expected) <= self.reach for each in pair]
        effect = effects.mean(axis=0) if folds is None else effects[folds, np.arange(len(x))]
        return {"effect": effect, "supported": near[0] & near[1] & ~novel}

    def _position(self, treatment: Any) -> int | None:
        if not np.isscalar(treatment) or not self.keys:
            return None
        if (label := plain_label(treatment)) in self.keys:
            return self.keys.index(label)
        return next((k for k, key in enumerate(self.keys) if label_key(key) == label_key(label)), None)

    def _embedding(self, treatment: Any, needed_as: str = "") -> Array:
        if (position := self._position(treatment)) is not None:
            return self.embeddings[:, position]
        if treatment is None and not needed_as:
            return self.usual
        # A lone word is far likelier a misspelt key than a new text.
        is_text = self.reader.kind == "text" and isinstance(treatment, str) and len(treatment.split()) > 1
        if treatment is None or (self.keys and np.isscalar(treatment) and not is_text):
            keys = f", or one of the keys {listing(self.keys, 5)}" * bool(self.keys)
            raise SettingError(f"{needed_as or 'A treatment'} must be a {self.reader.kind}{keys}, not {treatment!r}.")
        if isinstance(treatment, Mapping | pd.Series) and (parts := self.schema.treatment.parts):
            treatment = [treatment.get(part.name, np.nan) for part in parts]
        return _embed(self.ensemble, self.reader, [treatment])[:, 0]

    def _name(self, treatment: Any) -> Label:
        if (position := self._position(treatment)) is not None:
            return self.keys[position]
        if isinstance(treatment, list | tuple | np.ndarray):
            return f"({', '.join(f'{float(value):.3g}' for value in np.ravel(treatment))})"
        return USUAL if treatment is None else str(treatment)


def _embed(ensemble: Ensemble, reader: Reader, items: Any) -> Array:
    read = reader.read(items)
    return np.array([np.asarray(_embed_jit(network, read), float)[: len(items)] for network in ensemble.networks])


def _split(parts: Array) -> tuple[Array, Array, Array]:
    gains, expected = np.split(parts[:, :, 1:], 2, axis=2)
    return parts[:, :, 0], gains, expected


def _distance(embedded: Array, expected: Array) -> Array:
    return np.linalg.norm(embedded - expected, axis=2).mean(axis=0)
