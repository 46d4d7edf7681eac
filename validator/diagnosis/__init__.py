"""From a message to its cause and fix."""
