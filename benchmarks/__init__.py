"""Measurements on real servers. Each program runs as `python -m benchmarks.NAME`; `--help` gives its method."""
