"""Stay-at-home orders and COVID-19 cases in US counties, 2020: python examples/county_policies.py FOLDER

FOLDER holds cases.parquet (fips, date, cumulative cases and deaths), policies.parquet (fips, state, each policy's start
and rollback) and edges.parquet (source, target: counties that share a border). The cases and policies are from Killeen
et al. (2020), and the borders from the US Census Bureau. docs/networks.md says what the result can and cannot show.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import elsewise as ew
from elsewise.estimators import DNDC

STARTS = pd.date_range("2020-03-16", "2020-06-22", freq="14D")
FORTNIGHT = pd.Timedelta(days=14)


def county_panel(cases, policies, policy):
    """A row per county and fortnight. The treatment is whether the order was in force on its first day."""
    totals = {name: cases.pivot(index="fips", columns="date", values=name) for name in ("cases", "deaths")}
    policies = policies.set_index("fips").reindex(totals["cases"].index).dropna(subset="state")

    def new(name, start, span=FORTNIGHT):
        # Downward revisions would give negative counts.
        return np.log1p((totals[name][start + span] - totals[name][start]).clip(lower=0))

    periods = [
        pd.DataFrame(
            {
                "start": start,
                "in_force": (policies[policy] <= start) & ~(policies[f"{policy}_rollback"] <= start),
                "log_new_cases": new("cases", start),
                "log_cases_last_week": new("cases", start - FORTNIGHT / 2, FORTNIGHT / 2),
                "log_cases_so_far": np.log1p(totals["cases"][start]),
                "log_deaths_last_fortnight": new("deaths", start - FORTNIGHT),
            }
        ).loc[policies.index]
        for start in STARTS
    ]
    return pd.concat(periods).astype({"in_force": bool}).reset_index(), policies.state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--policy", default="stay_at_home", help="a column that has a _rollback column beside it")
    parser.add_argument("--seed", type=int, default=0, help="splits the states, and starts the networks")
    parser.add_argument("--plot", type=Path, help="draw the effects here")
    options = parser.parse_args()
    cases, policies, borders = (
        pd.read_parquet(options.folder / f"{name}.parquet") for name in ("cases", "policies", "edges")
    )
    table, states = county_panel(cases, policies, options.policy)
    covariates = ["log_cases_last_week", "log_cases_so_far", "log_deaths_last_fortnight"]
    panel = ew.PanelData(
        table, unit="fips", time="start", treatment="in_force", outcome="log_new_cases", covariates=covariates
    )
    # The three files list slightly different counties.
    network = ew.NetworkData(panel, borders[borders.isin(set(states.index)).all(axis=1)])
    # An order mostly stays as it was a fortnight ago, so few counties could have had either arm: ask about those.
    # States set the orders, so no county is predicted by a network that learned from its own state.
    method = DNDC(form="cider", aggregation="mean", estimand="ato", max_steps=300, random_state=options.seed)
    fit = method.fit(network, clusters=states)
    means = table.groupby(["start", "in_force"]).log_new_cases.mean().unstack()
    print(network, fit, fit.periods.assign(naive=means[True] - means[False]).round(2).to_string(), sep="\n\n")
    if options.plot:
        fit.plot().savefig(options.plot, dpi=150)


if __name__ == "__main__":
    main()
