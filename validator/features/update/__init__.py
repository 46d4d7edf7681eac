"""What changes with a new version of the model, or with another image."""
