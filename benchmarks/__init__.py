"""Speed, memory and accuracy, measured beside other libraries. Run ``python -m benchmarks --help``."""
