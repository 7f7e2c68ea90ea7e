# Written by scripts/generate.py.
from .forests.causal_forest import CausalForest as CausalForest
from .weighting.aipw import AIPW as AIPW
from .weighting.difference import DifferenceInMeans as DifferenceInMeans
