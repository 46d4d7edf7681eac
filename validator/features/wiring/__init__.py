"""The ports, health probes and mounts of a deployment file."""
