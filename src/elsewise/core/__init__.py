"""Data containers, checks, results, the catalogue and storage."""
