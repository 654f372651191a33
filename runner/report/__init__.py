"""From results to pages and terminal text. Reads results and nothing else."""
