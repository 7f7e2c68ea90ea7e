"""Causality for machine learning: explanations, fairness, risk models, recommendation and ads."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
