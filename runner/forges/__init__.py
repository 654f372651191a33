"""Talking to the services that host repositories."""
