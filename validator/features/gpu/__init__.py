"""The target platform, and the launch on a simulated GPU."""
