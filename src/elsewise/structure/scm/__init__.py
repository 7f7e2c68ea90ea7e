"""Models that can be intervened on and asked what would have been."""
