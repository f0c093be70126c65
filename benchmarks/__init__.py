"""The commands behind the figures in docs/results.md: ``python -m benchmarks NAME``."""
