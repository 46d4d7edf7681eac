"""Run the image as a Pod, through `kubectl`."""
