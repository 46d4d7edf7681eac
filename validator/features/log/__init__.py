"""Errors in the server's log."""
