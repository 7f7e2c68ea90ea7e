"""Audits of decisions, and predictors that are fair by construction."""
