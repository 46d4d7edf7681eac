"""Requests: those that the user gives, and those that we invent."""
