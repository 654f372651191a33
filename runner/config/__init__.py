"""The home folder and its config.yml."""
