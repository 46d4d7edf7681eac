"""Requests that are read from files."""
