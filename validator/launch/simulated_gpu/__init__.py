"""A GPU that is not there: stand-ins for the CUDA libraries, on which a real server creates a device."""
