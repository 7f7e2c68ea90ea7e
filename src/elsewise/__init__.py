"""Machine learning for causal inference: from a raw table to an effect, a rule and a report."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
