"""What an image offers: version, flags, linked compilers, CUDA tools."""
