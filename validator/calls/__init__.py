"""Calling a signature, and the record of what it answered."""
