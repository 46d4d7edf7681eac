"""Validate a SavedModel against a TF Serving deployment."""
