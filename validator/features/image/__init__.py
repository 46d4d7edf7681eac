"""The server that the image holds, and its ops."""
