"""One module per topic, each with ``run(bench)``."""
