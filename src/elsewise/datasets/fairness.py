"""Tables for audits, explanations and risk models."""

import numpy as np
import pandas as pd
from scipy.special import expit

from elsewise.core.errors import require_count

# Admitted and applied, in departments A to F.
_BERKELEY = {
    "men": [(512, 825), (353, 560), (120, 325), (138, 417), (53, 191), (22, 373)],
    "women": [(89, 108), (17, 25), (202, 593), (131, 375), (94, 393), (24, 341)],
}


def berkeley_admissions() -> pd.DataFrame:
    """A row for each of 4,526 applications to six departments (Bickel, Hammel and O'Connell 1975)."""
    rows = [
        (gender, department, place < admitted)
        for gender, counts in _BERKELEY.items()
        for department, (admitted, applied) in zip("ABCDEF", counts, strict=True)
        for place in range(applied)
    ]
    return pd.DataFrame(rows, columns=["gender", "department", "admitted"])


def simple_bn(n: int = 5000, random_state: int = 0) -> pd.DataFrame:
    """x1 and x2 cause x3, and the cheap way to flip y is to move x3 against them (Mahajan, Tan and Sharma 2019)."""
    require_count("n", n)
    rng = np.random.default_rng(random_state)
    x1, x2 = rng.normal(50, 15, n), rng.normal(50, 17, n)
    x3 = 10 * (x1 + x2) ** 2 / 180**2 + 10 + rng.normal(0, 0.5, n)
    return pd.DataFrame({"x1": x1, "x2": x2, "x3": x3, "y": (10.5 * x1 * x2 / 8100 + 10 - x3 > 0).astype(int)})


def risk_network(n: int = 5000, random_state: int = 0) -> pd.DataFrame:
    """Twenty features in a random network. Six, listed in ``attrs["causes"]``, cause an event in a tenth of the rows.

    They act in straight lines, a bowl, a step and a product.
    """
    require_count("n", n, 2)
    rng, x = np.random.default_rng(random_state), np.zeros((n, 20))
    slopes = rng.uniform(0.4, 0.9, (20, 20)) * rng.choice([-1, 0, 1], (20, 20), p=[0.08, 0.84, 0.08])
    causes = rng.permutation(20)[:6]
    for j in range(20):
        x[:, j] = x @ slopes[j] + rng.normal(size=n)
        x[:, j] /= x[:, j].std()
    a, b, c, d, e, f = x[:, causes].T
    margin = 1.2 * a - 0.8 * b + 0.6 * c**2 + 1.5 * (d > 0.5) + 0.6 * (e + f + e * f)
    shifts = np.linspace(-12, 0, 121)
    shift = shifts[np.argmin([abs(expit(margin[:5000] + each).mean() - 0.1) for each in shifts])]
    table = pd.DataFrame(x, columns=[f"x{j + 1:02}" for j in range(20)])
    table["event"] = (rng.random(n) < expit(margin + shift)).astype(int)
    table.attrs["causes"] = sorted(table.columns[causes])
    return table
