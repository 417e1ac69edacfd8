"""Real programs, outside test suites and benchmarks, each run natively and as an image."""
