"""A simulation whose covariates play known roles."""

from scipy.special import expit

from elsewise.core.errors import require_count
from elsewise.datasets.dataset import Dataset
from elsewise.datasets.simulators import generator, observe

NOISE = 0.1


def role_blocks(
    n: int = 3000,
    *,
    n_instruments: int = 8,
    n_confounders: int = 8,
    n_adjusters: int = 8,
    n_noise: int = 2,
    binary: bool = False,
    random_state: int = 0,
) -> Dataset:
    """After Hassanpour and Greiner (2020): normal columns named for their role, such as ``instrument1``.

    Instruments and confounders set the treatment. The outcome is linear in the confounders and adjusters without
    treatment, and quadratic with it. With ``binary``, it says whether that outcome is above its arm's mean.

    >>> list(role_blocks(100, n_instruments=1, n_confounders=2, n_adjusters=0, n_noise=1).table)
    ['instrument1', 'confounder1', 'confounder2', 'noise1', 'treatment', 'outcome']
    """
    sizes = {"instruments": n_instruments, "confounders": n_confounders, "adjusters": n_adjusters, "noise": n_noise}
    for role, size in sizes.items():
        require_count(f"n_{role}", size, int(role == "confounders"))
    rng = generator(n, random_state)
    x = rng.normal(size=(sum(sizes.values()), n))
    of_arm, of_outcome = x[: n_instruments + n_confounders], x[n_instruments : len(x) - n_noise]
    propensity = expit(rng.uniform(0.8, 1.6, len(of_arm)) @ of_arm + rng.normal(size=n))
    means = [rng.uniform(0.8, 1.6, len(terms)) @ terms / len(terms) for terms in (of_outcome, of_outcome**2)]
    control, treated = (1.0 * (mean > mean.mean()) for mean in means) if binary else means
    simulated = observe(x, propensity, control, treated - control, rng, 0 if binary else NOISE)
    names = [f"{role.removesuffix('s')}{j + 1}" for role, size in sizes.items() for j in range(size)]
    table = simulated.table.set_axis([*names, "treatment", "outcome"], axis=1)
    return Dataset(table, simulated.roles | {"covariates": names}, simulated.truth)
