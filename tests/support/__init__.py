"""The fault harness, which the tests and the benchmarks share."""
