"""A study in plain words, for the terminal and the report alike."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from elsewise.core.results import POPULATIONS, Contrast, Estimate, Measure
from elsewise.core.sample import Schema

if TYPE_CHECKING:
    from elsewise.evaluation.policy_result import Policy
    from elsewise.study.result import Study

BALANCE_GAP = 0.1

NO_RULE = "There is no rule for whom to treat: one needs a treatment with arms, and no instruments or mediators."


def outcome_name(schema: Schema) -> str:
    return f"the chance that {schema.outcome} is {schema.event or 1}" if schema.binary else schema.outcome


def in_units(measure: Measure, schema: Schema) -> tuple[Measure, str]:
    """An effect as people say it: in percentage points, if the outcome is a chance."""
    if not schema.binary:
        return measure, ""
    interval = measure.interval and (100 * measure.interval[0], 100 * measure.interval[1])
    return Measure(100 * measure.value, measure.se and 100 * measure.se, interval), " percentage points"


def amount(measure: Measure, schema: Schema) -> str:
    shown, unit = in_units(measure, schema)
    return shown.in_words().replace(" (", f"{unit} (", 1)


def headline(estimate: Estimate, schema: Schema) -> str:
    name = schema.treatment.name
    cause = f"Each unit of {name}" if estimate.treated is None else f"{name} ({estimate.contrast})"
    if len(schema.treatment.arms) > 2 and isinstance(estimate.treated, str):
        cause = f"{estimate.treated} (vs {estimate.control})"
    population = f"on average over {POPULATIONS[estimate.estimand]}"
    if estimate.interval is None or estimate.interval[0] <= 0 <= estimate.interval[1]:
        verdict = "has no clear effect on" if estimate.interval else "has an effect of unknown precision on"
        return f"{cause} {verdict} {outcome_name(schema)}: the estimate is {amount(estimate, schema)}, {population}."
    if estimate.value > 0:
        return f"{cause} raises {outcome_name(schema)} by {amount(estimate, schema)}, {population}."
    fall = Measure(-estimate.value, estimate.se, (-estimate.interval[1], -estimate.interval[0]))
    return f"{cause} lowers {outcome_name(schema)} by {amount(fall, schema)}, {population}."


def context(study: "Study", code: int) -> list[str]:
    """What a reader needs beside one arm's headline."""
    contrast, schema, sentences = study.fit.all_contrasts()[code], study.fit.schema, []
    if study.naive and schema.encoder.columns:
        naive = study.naive.all_contrasts()[code].estimate
        sentences += [f"Without adjustment, the difference is {amount(naive, schema)}."] if naive else []
    if (parts := study.findings[code].reversal) is not None:
        causes = " and ".join(parts.covariate)
        sentences.append(f"Adjustment reverses the sign (Simpson's paradox), because the arms differ in {causes}.")
    estimate = contrast.estimate
    if study.better and estimate and estimate.interval and estimate.interval[0] * estimate.interval[1] > 0:
        good = (estimate.value > 0) == (study.better == "higher")
        sentences.append(f"As {study.better} is better, that is {'a benefit' if good else 'a harm'}.")
    if risks := contrast.risks:
        sentences.append(
            f"The chance goes from {percent(risks['risk_control'].value)} to {percent(risks['risk_treated'].value)}, "
            f"a ratio of {risks['risk_ratio'].in_words()}."
        )
    return sentences


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"


def comparability(contrast: Contrast) -> list[str]:
    sentences = []
    if alike := contrast.comparability:
        if len(gaps := alike.balance[["before", "after"]].abs()):
            verdict = "small" if gaps.after.max() <= BALANCE_GAP else f"above the usual limit of {BALANCE_GAP}"
            sentences.append(
                f"The largest gap between the arms is {gaps.before.max():.2f} standard deviations before adjustment "
                f"({gaps.before.idxmax()}) and {gaps.after.max():.2f} after ({gaps.after.idxmax()}): {verdict}."
            )
        sentences.append(
            f"The {alike.sizes[0]:,} treated and {alike.sizes[1]:,} control rows carry the information of "
            f"{alike.effective_sizes[0]:,.0f} and {alike.effective_sizes[1]:,.0f} equally weighted ones."
        )
    if contrast.overlap:
        sentences.append(
            f"Overlap: {percent(contrast.overlap.unsupported)} of the population had almost no chance of one arm."
            if contrast.overlap.unsupported
            else "Overlap is good: every row of the population had a real chance of the arm that it is compared with."
        )
    return sentences


def variation(study: "Study", code: int) -> list[str]:
    found, schema, sentences = study.findings[code], study.fit.schema, []
    shown, unit = in_units(study.fit.all_contrasts()[code].estimate or Measure(1), schema)
    if test := found.heterogeneity:
        verdict = "The effect varies between rows" if test.detected else "No variation in the effect is detectable"
        sentences.append(f"{verdict} (held-out test, {p_text(test.p_value, 'p ')}).")
    scale = 100 if schema.binary else 1
    if found.percentiles is not None:
        low, high = (shown.show(found.percentiles[at - 1] * scale) for at in (10, 90))
        sentences.append(f"Estimates for the middle 80% of rows run from {low} to {high}{unit}; some of that is noise.")
    elif test and len(effects := test.groups.effect.dropna()) > 1:
        low, high = shown.show(effects.min() * scale), shown.show(effects.max() * scale)
        sentences.append(f"In groups sorted by predicted effect it runs from {low} to {high}{unit}, as chance allows.")
    if found.subgroups is not None:
        for word, row in zip(("Highest", "Lowest"), found.subgroups.iloc[[0, -1]].itertuples(), strict=True):
            sentences.append(f"{word} where {row.rule}: {amount(row_measure(row), schema)}.")
    return sentences


def row_measure(row: Any) -> Measure:
    """A line of a table of effects, as a measure."""
    return Measure(row.effect) if pd.isna(row.se) else Measure(row.effect, row.se, (row.low, row.high))


def p_text(p_value: float | None, prefix: str = "") -> str:
    if p_value is None or pd.isna(p_value):
        return ""
    return f"{prefix}< 0.001" if p_value < 0.001 else f"{prefix}{'= ' * bool(prefix)}{p_value:.3f}"


def rule_lines(policy: "Policy") -> list[str]:
    name = policy.schema.treatment.name
    return [f"If {leaf.rule}: {name} = {leaf.arm} ({leaf.share:.0%} of rows)" for leaf in policy.rules().itertuples()]


def notes(study: "Study") -> list[str]:
    estimates = study.fit.estimates()
    used = f"{min(estimate.n for estimate in estimates):,} of {study.fit.schema.n_given:,} rows were used."
    narrowed = [f"{study.narrowed} So the answer is for a narrower population."] if study.narrowed else []
    checked = [f"The robustness checks ran on {study.n_checked:,} rows drawn at random."] if study.n_checked else []
    ruleless = [NO_RULE] if study.better and study.policy is None else []
    own = [note for estimate in estimates for note in estimate.notes]
    return list(dict.fromkeys([used, *narrowed, *checked, *ruleless, *own]))


def table(study: "Study") -> pd.DataFrame:
    """The estimates beside the naive ones, as text."""
    fits = [("naive", study.naive)] if study.naive and study.fit.schema.encoder.columns else []
    return pd.DataFrame(
        {
            "contrast": estimate.contrast,
            "method": name,
            "estimand": estimate.estimand if fit is study.fit else "",
            "effect": estimate.show(estimate.value),
            "95% interval": " to ".join(map(estimate.show, estimate.interval or ())),
            "p": p_text(estimate.p_value),
            "rows": f"{estimate.n:,}",
        }
        for name, fit in [(study.fit.origin.method, study.fit), *fits]
        for estimate in fit.estimates()
    )
