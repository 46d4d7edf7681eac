"""The order of stages, the deadline, clean-up, and trying a fix."""
