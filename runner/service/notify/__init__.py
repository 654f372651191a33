"""Statuses and comments for forges, and messages for the chat."""
