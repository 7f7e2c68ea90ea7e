"""Influence values, intervals, overlap and doubly robust averages."""
