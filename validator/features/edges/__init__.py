"""Requests at the edges that the model declares."""
