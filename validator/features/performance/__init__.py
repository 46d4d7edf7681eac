"""Latency, the size of replies, and warmup."""
