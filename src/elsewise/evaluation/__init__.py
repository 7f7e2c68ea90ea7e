"""From an estimate to a decision: variation, targeting, robustness and the choice of method."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
