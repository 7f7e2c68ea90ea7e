"""Public data sets, downloaded on first use. They are their authors' work, and keep their own terms.

Each loader takes ``cache``, the folder of downloads. Default: ``$ELSEWISE_DATA``, or the user's cache folder.
"""

import numpy as np
import pandas as pd

from elsewise.core.errors import require_between, require_count
from elsewise.core.storage import FilePath
from elsewise.datasets.dataset import Dataset
from elsewise.datasets.downloads import fetch

_IHDP = (
    "bw b_head preterm birth_o nnhealth momage sex twin b_marr mom_lths mom_hs mom_scoll cig first booze drugs "
    "work_dur prenatal ark ein har mia pen tex was"
)
_JOBS = (
    "age education black hispanic married nodegree re74 re75 age_sq age_cu education_sq re74_sq re75_sq u74 u75 "
    "education_x_re74 hispanic_x_u74"
)
_SURVIVED = 9999


def load_ihdp(replication: int = 1, *, cache: FilePath | None = None) -> Dataset:
    """IHDP (Hill 2011): real covariates and treatment, with one of 50 simulated outcomes."""
    require_count("replication", replication)
    require_between("replication", replication, 1, 50)
    names = ["treatment", "outcome", "counterfactual", "mu0", "mu1", *_IHDP.split()]
    table = pd.read_csv(fetch("ihdp", replication - 1, cache), names=names)
    truth = table[names[2:5]].assign(effect=table.mu1 - table.mu0)
    return _dataset(table.drop(columns=names[2:5]), "treatment", "outcome", _IHDP.split(), truth)


def load_jobs(*, cache: FilePath | None = None) -> Dataset:
    """Jobs (LaLonde 1986; Shalit, Johansson and Sontag 2017). The truth marks the ``experimental`` rows."""
    parts = []
    for part in range(2):
        with np.load(fetch("jobs", part, cache)) as arrays:
            parts.append(np.hstack([arrays["x"][:, :, 0], arrays["t"], arrays["yf"], arrays["e"]]))
    table = pd.DataFrame(np.vstack(parts), columns=[*_JOBS.split(), "treatment", "employed", "experimental"])
    truth = table.pop("experimental").astype(bool).to_frame()
    return _dataset(table, "treatment", "employed", _JOBS.split(), truth)


def load_twins(*, random_state: int = 0, cache: FilePath | None = None) -> Dataset:
    """Twins (Almond, Chay and Lee 2005), with one of each pair hidden as by Yoon, Jordon and van der Schaar (2018).

    The treatment is being the heavier twin, and the outcome is death in the first year.
    """
    raw = pd.read_csv(fetch("twins", 0, cache))
    table, died = raw.iloc[:, :-2].rename(columns=lambda name: name.strip("'")), raw.to_numpy()[:, -2:] != _SURVIVED
    rng = np.random.default_rng(random_state)
    leaning = 1 / (
        1 + np.exp(-table.to_numpy() @ rng.uniform(-0.01, 0.01, table.shape[1]) - rng.normal(0, 0.01, len(raw)))
    )
    propensity = np.minimum(leaning / (2 * leaning.mean()), 1)
    t = (rng.random(len(raw)) < propensity).astype(int)
    truth = pd.DataFrame(died.astype(int), columns=["y0", "y1"]).eval("effect = y1 - y0").assign(propensity=propensity)
    observed = table.assign(heavier=t, died=died[np.arange(len(t)), t].astype(int))
    return _dataset(observed, "heavier", "died", list(table.columns), truth)


def load_hillstrom(*, cache: FilePath | None = None) -> Dataset:
    """A randomised e-mail campaign with three arms (Hillstrom 2008). ``conversion`` and ``spend`` are outcomes too."""
    table = pd.read_csv(fetch("hillstrom", 0, cache))
    return _dataset(table, "segment", "visit", list(table.columns[:8]))


def load_pension_401k(*, cache: FilePath | None = None) -> Dataset:
    """Eligibility for a 401(k) plan, and household assets (Chernozhukov and Hansen 2004). ``p401`` is taking part."""
    covariates = ["age", "inc", "fsize", "educ", "db", "marr", "twoearn", "pira", "hown"]
    table = pd.read_csv(fetch("pension_401k", 0, cache), usecols=[*covariates, "e401", "p401", "net_tfa", "tw"])
    return _dataset(table, "e401", "net_tfa", covariates)


def load_law_school(*, cache: FilePath | None = None) -> pd.DataFrame:
    """Law students' entrance scores and first-year grades, by race and sex (Wightman 1998)."""
    return pd.read_csv(fetch("law_school", 0, cache), index_col=0).rename(columns=str.lower).reset_index(drop=True)


def load_prop99(*, cache: FilePath | None = None) -> pd.DataFrame:
    """Cigarette sales in 39 states, around California's tobacco programme (Abadie, Diamond and Hainmueller 2010)."""
    return pd.read_csv(fetch("prop99", 0, cache), sep=";").set_axis(["state", "year", "cigsale", "treated"], axis=1)


def load_coat(*, cache: FilePath | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Shoppers' ratings of coats that they chose, and of coats assigned at random (Schnabel et al. 2016)."""

    def ratings(part: int) -> pd.DataFrame:
        matrix = np.loadtxt(fetch("coat", part, cache), dtype=int)
        user, item = np.nonzero(matrix)
        return pd.DataFrame({"user": user, "item": item, "rating": matrix[user, item]})

    return ratings(0), ratings(1)


def _dataset(
    table: pd.DataFrame, treatment: str, outcome: str, covariates: list[str], truth: pd.DataFrame | None = None
) -> Dataset:
    roles = {"treatment": treatment, "outcome": outcome, "covariates": covariates}
    return Dataset(table, roles, table[[]] if truth is None else truth)
