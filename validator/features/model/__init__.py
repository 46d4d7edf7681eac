"""The model's files, and the user's requests for it."""
