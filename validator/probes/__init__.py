"""Requests to send, canary models, the Python reference, and comparison."""
