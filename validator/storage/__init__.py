"""Models as they are stored: in archives, in buckets, and somewhere under a folder."""
