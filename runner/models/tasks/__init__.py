"""Whether a model's answers are right, by the score of its task."""
