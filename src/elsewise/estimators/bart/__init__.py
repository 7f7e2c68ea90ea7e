"""Bayesian sums of trees."""
