"""Many requests at once: sending them, timing them, and checking every answer."""
