"""Counterfactual explanations of graph networks, and small networks to explain. Needs the extra ``neural``."""

from elsewise.core.errors import import_extra

import_extra("elsewise.engines.nn.trainer", "neural")
