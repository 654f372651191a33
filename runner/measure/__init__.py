"""Turning a benchmark's description into its result. This package knows nothing of git, queues or HTML."""
