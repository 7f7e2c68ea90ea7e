"""Risk models that explain themselves through causal response curves."""
