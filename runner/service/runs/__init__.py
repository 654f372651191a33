"""A run's life: planning its checks, executing them, accepting them and removing them."""
