"""Facts in, findings out. Checks do no I/O."""
