"""Estimators that compare the arms within groups of like rows."""
