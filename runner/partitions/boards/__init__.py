"""The ways to reach a microcontroller."""
