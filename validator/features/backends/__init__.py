"""The `backends` command: which device each framework uses."""
