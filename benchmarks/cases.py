"""A table of any size and shape for every method in the catalogue, chosen from what its card says it takes."""

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew

PERIODS = 10
N_NEIGHBOURS = 5
SHAPES = ["plain", "500 columns", "5,000 levels", "1% treated", "mostly missing", "25 arms"]


def suits(card, shape):
    kind = card.treatments[0]
    if shape == "25 arms":
        return "arms" in card.treatments
    if shape == "1% treated":
        return "binary" in card.treatments
    return kind != "series" or shape in ("plain", "500 columns")


def covariates(n, shape, rng):
    """Numbers, a flag and a region. The first two drive treatment and outcome."""
    width = 498 if shape == "500 columns" else 18
    frame = pd.DataFrame(rng.normal(size=(n, width)), columns=[f"x{j:03}" for j in range(width)])
    regions = rng.integers(5_000 if shape == "5,000 levels" else 6, size=n)
    frame = frame.assign(xflag=rng.random(n) < 0.3, xregion=np.char.add("r", regions.astype(str)))
    if shape == "mostly missing":
        gappy = frame.columns[2:width]
        frame[gappy] = frame[gappy].mask(rng.random((n, len(gappy))) < 0.8)
    return frame


def table(card, n, shape, seed=0, randomised=False):
    """The rows, and their roles."""
    rng, kind = np.random.default_rng(seed), card.treatments[0]
    frame = covariates(n, shape, rng)
    roles = {"treatment": "t", "outcome": "y", "covariates": list(frame)}
    urge = 0.5 * (frame.x000 - frame.x001) * (not randomised)
    if "instruments" in card.needs:
        frame["offer"], roles["instruments"] = rng.random(n) < 0.5, ["offer"]
        urge = urge + 2 * frame.offer - 1
    if shape == "25 arms":
        amount = (rng.random(n) < expit(urge + 3.2)) * rng.integers(1, 25, n)
        frame["t"], roles["control"], roles["treatment_type"], amount = amount, 0, "arms", amount / 12
    elif kind in ("factorial", "sequence", "structured"):
        stages = urge.to_numpy()[:, None] + rng.logistic(size=(n, 3))
        frame[["a", "b", "c"]] = stages if kind == "structured" else stages > 0
        roles |= {"treatment": ["a", "b", "c"], "treatment_type": "vector" if kind == "structured" else kind}
        amount = frame[["a", "b", "c"]].mean(axis=1)
    elif kind == "dose" and shape != "1% treated":
        frame["t"] = amount = urge + rng.normal(size=n)
    else:
        frame["t"] = amount = (rng.random(n) < expit(urge - 4.85 * (shape == "1% treated"))).astype(int)
    if "mediators" in card.needs:
        frame["channel"], roles["mediators"] = amount + rng.normal(size=n), ["channel"]
        amount = frame.channel
    frame["y"] = np.sin(frame.x000) + frame.x001 + amount * (1 + (frame.x000 > 0)) + rng.normal(size=n)
    return frame, roles


def arguments(card, n, shape="plain"):
    """What the method's ``fit`` takes, and rows for ``effects``."""
    frame, roles = table(card, n, shape)
    if card.treatments[0] == "series":
        controls = [name for name in roles["covariates"] if name not in ("xflag", "xregion")]
        series = frame.assign(day=range(n), y=frame.y + 3 * (frame.index >= 0.7 * n))
        return [ew.SeriesData(series, time="day", outcome="y", start=round(0.7 * n), controls=controls)], None
    data = _panel(card, frame, roles) if card.treatments[0] == "panel" else ew.CausalData(frame, **roles)
    if card.family == "networks":
        return [_network(card, data, n)], None
    if card.name not in ("TransportedEffect", "TrialCorrection", "FACE"):
        return [data], frame
    other = table(card, n, shape, seed=1, randomised=True)[0].assign(xregion=frame.xregion)
    if card.name == "TransportedEffect":
        return [data, other], frame
    second, face = ew.CausalData(other, **roles), ew.estimators.FACE()
    return [data, {"site": face.summarize(second, face.invite(data))} if card.name == "FACE" else second], frame


def _panel(card, frame, roles):
    frame = frame.assign(unit=frame.index // PERIODS, period=frame.index % PERIODS)
    if card.assumes == "parallel trends":
        frame["t"] = (frame.unit % 10 == 0) & (frame.period >= 7)
        roles = roles | {"covariates": []}
    if card.assumes == "shared confounder":
        frame["u"] = frame.x000 + np.random.default_rng(1).logistic(size=len(frame)) > 0
        roles = roles | {"treatment": ["t", "u"]}
    return ew.PanelData(frame, unit="unit", time="period", **roles)


def _network(card, data, n):
    """A ring in which each node knows the next few."""
    nodes = np.arange(n // PERIODS if card.treatments[0] == "panel" else n)
    near = (nodes[:, None] + np.arange(N_NEIGHBOURS + 1)) % len(nodes)
    if card.name == "HyperSCI":
        members = pd.DataFrame({"hyperedge": nodes.repeat(N_NEIGHBOURS + 1), "node": near.ravel()})
        return ew.NetworkData(data, hyperedges=members)
    return ew.NetworkData(data, pd.DataFrame({"source": nodes.repeat(N_NEIGHBOURS), "target": near[:, 1:].ravel()}))
