"""Effects from several sources of data."""
