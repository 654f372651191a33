"""What each one-shot command does, apart from its arguments and its output."""
