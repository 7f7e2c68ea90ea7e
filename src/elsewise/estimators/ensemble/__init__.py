"""Estimators that combine other families."""
