"""Effects that pass through mediators."""
