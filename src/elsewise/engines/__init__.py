"""Machinery that several method families share."""
