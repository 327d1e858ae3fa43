"""Measurements on real services and public data. docs/benchmarks.md has the figures."""
