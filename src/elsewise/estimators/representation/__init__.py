"""Neural estimators that learn a representation of the covariates."""
