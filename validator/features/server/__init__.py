"""Starting the server, or reaching one that is already running."""
