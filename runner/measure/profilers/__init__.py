"""One more run of a benchmark under a tool: perf, py-spy or valgrind."""
