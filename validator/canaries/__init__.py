"""Tiny test models that show what a server can do."""
