"""Learn a graph from a table."""
