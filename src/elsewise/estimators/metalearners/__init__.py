"""Effects from ordinary regressions."""
