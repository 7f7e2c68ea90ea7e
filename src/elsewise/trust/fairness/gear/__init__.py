"""Counterfactually fair classification of the nodes of a graph. Needs the extra ``neural``."""

from elsewise.core.errors import import_extra

import_extra("elsewise.engines.nn.trainer", "neural")
