"""Starting a server: its command line, its mounts, and waiting until it is ready."""
