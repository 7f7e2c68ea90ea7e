"""Learning from, and judging on, feedback that the old system or the users themselves selected."""
