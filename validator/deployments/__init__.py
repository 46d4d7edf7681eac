"""Compose files, Kubernetes manifests and env files, read as their own tools read them."""
