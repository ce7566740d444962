"""Synthetic slides and cohorts for the demo, the tests and the benchmarks."""
