"""The one matcher: who is nearest to whom, under every constraint at once."""
