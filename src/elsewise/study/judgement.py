"""How far to trust a study, and what to do about it."""

from typing import TYPE_CHECKING

import numpy as np

from elsewise.core.catalogue import ASSUMPTIONS, find_card
from elsewise.core.results import Contrast
from elsewise.study.findings import Findings
from elsewise.study.narrative import BALANCE_GAP, amount

if TYPE_CHECKING:
    from elsewise.study.result import Study

LEAST_EFFECTIVE_SHARE = 0.1


def verdict(study: "Study") -> tuple[str, list[str]]:
    """One sentence, and its reasons."""
    card, found = find_card(study.fit.origin.method), concerns(study)
    if not card.adjusts:
        caveat = f"No check can confirm the main assumption. {ASSUMPTIONS[card.assumes]}"
    elif not study.fit.schema.encoder.columns:
        caveat = "With no covariates, this is an effect only if treatment was assigned at random."
    else:
        caveat = (
            "Unless treatment was randomised, it rests on no common cause being left out, which no check can confirm."
        )
    passed = [] if study.checks is None else study.checks.check[study.checks.passed.fillna(False)].tolist()
    reasons = [*found, *([f"Checks passed: {', '.join(passed)}."] if passed else []), caveat]
    if len(study.findings) == 1 and study.fit.schema.encoder.columns and (hidden := study.findings[1].sensitivity):
        reasons += [hidden.in_words()] * (hidden.robustness_value_interval > 0)
    if found:
        return "Treat this with caution.", reasons
    return "The checks found nothing wrong." if passed else "There are too few rows to check this.", reasons


def concerns(study: "Study") -> list[str]:
    found = [f"{study.narrowed} So the answer is for a narrower population."] if study.narrowed else []
    if study.checks is not None:
        failed = study.checks[~study.checks.passed.fillna(True)]
        found += [f"The {row.check} check failed. {row.meaning}" for row in failed.itertuples()]
    contrasts = study.fit.all_contrasts()
    for code, contrast in contrasts.items():
        where = f"{study.fit.schema.treatment.arms[code]}: " if len(contrasts) > 1 else ""
        found += [where + concern for concern in _arm_concerns(contrast, study.findings[code])]
    return found


def advice(study: "Study") -> str:
    policy, schema = study.policy, study.fit.schema
    assert policy is not None
    name, arms = schema.treatment.name, schema.treatment.arms
    # The simple policy that comes closest, unless it is the very policy chosen.
    rivals = {rival: policy.gains[rival] for rival in policy.rivals if policy.gains[rival].se}
    rival = min(rivals, key=lambda each: rivals[each].value, default=None)
    gain = f" Against {rival}, it gains {amount(rivals[rival], schema)} per row, after costs." if rival else ""
    if len(policy.arms) == 1:
        clear = all((each.low or 0) > 0 for each in rivals.values())
        lead = f"No rule that singles out rows was found. The best choice for all is {name} = {arms[policy.arms[0]]}"
        return lead + ("." if clear else ", though not clearly so.") + gain
    if policy.beats_simple_policies:
        return f"Targeting pays: a rule that treats {policy.share_treated:.0%} of rows beats every simple policy.{gain}"
    return f"A rule that treats {policy.share_treated:.0%} of rows is not clearly better than a simple policy.{gain}"


def _arm_concerns(contrast: Contrast, findings: Findings) -> list[str]:
    found = []
    if contrast.estimate and contrast.estimate.interval is None:
        found.append("This method gives no interval, so the estimate may be noise.")
    elif contrast.estimate and not np.isfinite(contrast.estimate.interval or 0).all():
        found.append("The interval is unbounded: these data cannot rule out any size of effect.")
    if alike := contrast.comparability:
        gaps = alike.balance.after.abs()
        # In a small study, chance alone leaves gaps this large.
        by_chance = np.sqrt(2 * np.log(20 * max(len(gaps), 1)) * sum(1 / size for size in alike.effective_sizes))
        if len(gaps) and gaps.max() > max(BALANCE_GAP, by_chance):
            found.append(f"The arms still differ in {gaps.idxmax()}, by {gaps.max():.2f} standard deviations.")
        if min(alike.effective_sizes) < LEAST_EFFECTIVE_SHARE * min(alike.sizes):
            found.append("A few heavily weighted rows carry the result.")
    if findings.agreement is not None and not findings.agreement.agrees.all():
        found.append(
            f"The answer depends on the model: {', '.join(findings.agreement.query('~agrees').index)} gave another."
        )
    return found
