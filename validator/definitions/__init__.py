"""One spec gives a Dockerfile or a Singularity definition."""
