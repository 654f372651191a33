"""One run on one partition: checkout, build, benchmarks."""
