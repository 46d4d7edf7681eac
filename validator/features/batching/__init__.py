"""Whether a server that batches requests gives each its own answer."""
