"""Comparing with recorded answers, and recording them."""
