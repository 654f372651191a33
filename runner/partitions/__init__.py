"""Workspaces: open places on a partition's hardware."""
