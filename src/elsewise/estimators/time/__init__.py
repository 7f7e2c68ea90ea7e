"""Effects in series and panels."""
