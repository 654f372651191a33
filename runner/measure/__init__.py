"""From a benchmark's description to its result. Knows nothing of git, queues or HTML."""
