"""What a method declares about itself."""

from dataclasses import dataclass

ALL_ESTIMANDS = ("ate", "att", "atc", "ato")
ASSUMPTIONS = {
    "randomised": "Treatment was assigned at random.",
    "unconfounded": "The covariates precede treatment and include every common cause of treatment and outcome.",
    "parametric": "The covariates include every common cause of treatment and outcome, and the model's form is right.",
    "proxy": "The covariates are noisy measures of every hidden confounder, and the model of them is right.",
    "forecast": "But for the change, the series would have kept its link with controls that the change left alone.",
    "parallel trends": "Without treatment, the treated units' outcomes would have moved as their comparison's did.",
    "sequential": "In each period, the measured history includes every common cause of treatment and later outcomes.",
    "shared confounder": "Every hidden confounder affects several treatments, and can be read from their history.",
    "sources": "Each source is biased only as the method allows, and the covariates explain how their effects differ.",
    "network proxy": "Links and neighbours' covariates reveal every hidden confounder, and no treatment spills over.",
    "interference": "Only neighbours' treatments spill over, and a node's and their covariates hold all common causes.",
    "chain graph": "Linked nodes influence one another as the model says, and the covariates or mediators remove bias.",
    "mediated": "The covariates precede treatment and hold all common causes of treatment, mediator and outcome.",
    "front door": "The mediators carry the whole effect, and nothing hidden affects them.",
    "instrument": "Given the covariates, the instruments are as good as random and act only through the treatment.",
}


@dataclass(frozen=True, kw_only=True)
class Card:
    """One estimator's declaration. It drives validation, ``ew.methods()``, the manual and the contract tests.

    ``module`` is relative to ``elsewise.estimators``. ``roles`` are the optional roles that it honours, ``needs`` those
    that it cannot do without ("covariates" too), and ``gives`` what its fit offers beyond ``estimate`` and ``summary``.
    ``uncertainty`` is empty if it has no valid interval. With ``dropout``, it answers for rows without an outcome too.
    """

    name: str
    module: str
    summary: str
    source: str
    uncertainty: str
    assumes: str = "unconfounded"
    treatments: tuple[str, ...] = ("binary",)
    estimands: tuple[str, ...] = ("ate",)
    roles: tuple[str, ...] = ("weights", "cluster")
    needs: tuple[str, ...] = ()
    gives: tuple[str, ...] = ()
    dropout: bool = False
    fewest_per_arm: int = 10
    most_rows: int | None = None
    extra: str | None = None

    @property
    def family(self) -> str:
        return self.module.partition(".")[0]

    @property
    def adjusts(self) -> bool:
        """Whether it rests on there being no confounder beyond the covariates."""
        return self.assumes in ("randomised", "unconfounded", "parametric")
