"""The ways to a microcontroller."""
