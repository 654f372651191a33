"""What a repository's host can tell about its pull requests."""
