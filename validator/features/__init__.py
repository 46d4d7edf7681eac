"""A folder for each idea: its steps, which do the I/O, their facts, and its checks, which do none."""
