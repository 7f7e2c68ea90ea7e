"""Nuisance models and cross-fitting."""
