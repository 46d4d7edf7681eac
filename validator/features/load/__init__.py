"""Whether a pass holds with several requests at once: in a short burst, or at the user's load."""
