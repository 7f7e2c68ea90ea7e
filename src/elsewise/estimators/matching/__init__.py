"""Estimators that compare each row with like rows of the other arm."""
