"""Binning, growth and traversal of trees."""
