"""Whether each signature answers, and answers correctly."""
