"""Estimators that weight or adjust."""
