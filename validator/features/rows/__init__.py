"""Whether each row of a request gets the answer that it gets alone."""
