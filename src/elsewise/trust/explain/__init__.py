"""Counterfactual explanations of a model's predictions."""
