"""Causal graphs: their text, their picture and their independences."""
