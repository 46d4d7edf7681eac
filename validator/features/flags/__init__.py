"""Whether the server's flags and variables take effect."""
