"""Noticing what is new in the watched repositories, and starting the work."""
