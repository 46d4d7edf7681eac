"""One short module for each command: its inputs in, a report out."""
